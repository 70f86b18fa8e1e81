"""This module selects, orders and labels the rows of the logs' DataFrame."""

import re

import pandas as pd

from workbench.records.format import FORWARD, MEASURED, PASSED, PUBLISHED
from workbench.records.frame import latest

INTERPRETER = "(interpreter)"
_CASE = ["iteration", "platform", "base_operator", "case"]
# An operator is named after its reference function, whose name often only says that it is the reference.
_SAYS_NOTHING = re.compile(
    r"(.*_)?(ref|reference|baseline|torch|pytorch|eager)(_.*)?|f|fn|func|function|forward"
)


def named(frame: pd.DataFrame, study: str) -> pd.DataFrame:
    """Show a study's only operator under the study's name, if its own would read as torch or say nothing."""
    names = frame.base_operator.unique()
    if len(names) != 1 or not _SAYS_NOTHING.fullmatch(names[0].lower()):
        return frame
    return frame.assign(base_operator=study, operator=study + frame.operator.str.removeprefix(names[0]))


def current(frame: pd.DataFrame) -> pd.DataFrame:
    """Select our results for today's source, which are neither stale nor published."""
    return frame[(frame.origin != PUBLISHED) & ~frame.stale]


def timed(frame: pd.DataFrame) -> pd.DataFrame:
    """Select the current results that have a ratio, with their time over the memory floor."""
    rows = current(frame).dropna(subset="ratio")
    return rows.assign(over_floor=rows.time_us / rows.floor_us)


def against(rows: pd.DataFrame) -> str:
    """Name what these results' ratios are taken over: torch, or the rival that took its place."""
    names = rows.against[rows.ratio.notna()].unique()
    return "the baseline" if len(names) > 1 else str(next(iter(names), "torch"))


def forced_profiles(platforms: pd.Series) -> pd.Series:
    """Name the profile of each run of a card under another profile than its own, and give "" for the rest.

    Such runs are meant to be samples.
    """
    labels = platforms.str.extract(r"(?s)^(?P<card>.*) \((?P<profile>[\w-]+)\)$")
    return labels.profile.where(labels.card.isin(platforms), "")


def missing(frame: pd.DataFrame) -> pd.DataFrame:
    """List the cases of the last iterations that one GPU lacks and another has."""
    ours = frame[(frame.origin == MEASURED) & ~frame.platform.str.endswith(INTERPRETER)]
    keys, final = ["operator", "case"], latest(frame)
    final = final[final.index.isin(ours.index) & ~final.check_only]
    cases = final.drop_duplicates(keys)[[*keys, "iteration", "group", "base_operator", "timed_pass"]]
    gpus = ours[forced_profiles(ours.platform) == ""]
    wanted = cases.merge(gpus[["platform"]].drop_duplicates(), how="cross")
    found = wanted.merge(final[[*keys, "platform"]], how="left", indicator=True)
    return found[found["_merge"] == "left_only"].drop(columns="_merge")


def shared(frame: pd.DataFrame) -> pd.DataFrame:
    """Select the timed results on the cases that several iterations have, which can be compared."""
    rows = timed(frame)
    count = rows.groupby(["operator", "case"]).order.transform("nunique")
    return rows[count > 1] if (count > 1).any() else rows


def shared_and_published(frame: pd.DataFrame) -> pd.DataFrame:
    """Select what a plot by iteration shows."""
    return pd.concat([shared(frame), frame[frame.origin == PUBLISHED]])


def platforms(rows: pd.DataFrame) -> list[str]:
    """Name the platforms by origin, so that published figures come after ours."""
    return list(rows.sort_values(["origin", "platform"]).platform.unique())


def case_count(rows: pd.DataFrame) -> int:
    """A case counts once, whatever its passes, platforms and iterations."""
    return len(rows.drop_duplicates(["base_operator", "case"]))


def with_operator_in_case(rows: pd.DataFrame) -> pd.DataFrame:
    """Put the operator before each case's name, if there are several operators."""
    return rows.assign(case=rows.operator + ": " + rows.case) if rows.operator.nunique() > 1 else rows


def source(rows: pd.DataFrame) -> str:
    """Join the current source of all operators, with the helpers that they share shown once."""
    texts = rows.sort_values("stale", kind="stable").drop_duplicates("base_operator").source
    return "\n\n".join(dict.fromkeys(part for each in texts for part in each.rstrip().split("\n\n\n")))


def several_passes(rows: pd.DataFrame) -> bool:
    return bool((rows.timed_pass != FORWARD).any())


def by_pass(rows: pd.DataFrame) -> pd.DataFrame:
    """Put the rows of each pass together, with the forward pass first."""
    return rows.sort_values("timed_pass", key=lambda names: names.mask(names == FORWARD, ""), kind="stable")


def reasons_once(rows: pd.DataFrame, *keys: str) -> pd.Series:
    """A case's passes share a verdict, so drop the reasons that repeat. `keys` tell more rows apart."""
    repeated = rows.duplicated([*_CASE, *keys, "status", "reason"]) & (rows.status != PASSED)
    return rows.reason.mask(repeated & (rows.timed_pass != FORWARD), "")
