"""What a Record and a manifest hold in format 1."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from workbench.records import format
from workbench.records.format import Platform

Number = int | float
Settings = dict[str, Any]
Digests = dict[str, str]
"""The digests of the user's files go by their paths from the repository's root."""


class Model(BaseModel):
    """A field that was never set is not written, and one that a later release added is kept."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True, defer_build=True)

    def updated(self, **fields: Any) -> Self:
        """Return a copy with these fields, apart from those that are None."""
        given = {name: value for name, value in self if name in self.model_fields_set}
        return type(self)(**given | {name: value for name, value in fields.items() if value is not None})

    def having(self, **fields: Any) -> Self:
        """Return a copy with these fields. One that is empty is left out, and so is not written."""
        kept = {name: value for name, value in self if name in self.model_fields_set and name not in fields}
        return type(self)(**kept | {name: value for name, value in fields.items() if value})

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class CaseData(Model):
    """`sizes` are the named ones that ran, and `check_only` marks a row of hard inputs."""

    name: str
    group: str = ""
    out: bool = False
    bytes: int | None = None
    flops: int | None = None
    count: int | None = None
    sizes: dict[str, int] = {}
    dtype: str = ""
    shape: list[int] = []
    layout: str = ""
    values: str = ""
    check_only: bool = False


class Environment(Model):
    """Where a result was made. What is unknown is null.

    commit: that of the repository that holds the kernel, or else the notebook or script.
    uncommitted_changes: an untracked file of the user's counts as one.
    """

    device: str | None = None
    driver: str | None = None
    python: str | None = None
    torch: str | None = None
    triton: str | None = None
    runtime: str | None = None
    commit: str | None = None
    uncommitted_changes: bool | None = None
    workbench: str | None = None
    seed: int | None = None
    command: str | None = None
    date: str | None = None


class Errors(Model):
    """One contender's errors on so many `inputs`.

    special: those that are no number of ULPs. `worst_ulp` is among the rest.
    misrounded_bits: the inputs themselves, for a whole sweep with up to 32 errors.
    """

    inputs: int
    misrounded: int
    special: int
    worst_ulp: float
    misrounded_bits: list[int] | None = None


class TimerSettings(Model):
    method: str
    warmup_ms: Number | None = None
    rep_ms: Number | None = None
    rounds: int | None = None
    tolerance: Number | None = None
    confidence: Number | None = None


class Traffic(Model):
    read: int
    written: int


class Ratio(Model):
    ratio: float
    interval: list[float]
    verdict: str


class Rival(Model):
    """`over` is the rival's time over the candidate's."""

    status: str
    reason: str = ""
    ran: str | None = None
    over: Ratio | None = None


class Reproduction(Model):
    """A failing call is its case at these `sizes`, with these `edits`.

    edits: each one's name, targets and parameter. Logs without them have their one edit as `variation`, in
        words.
    """

    sizes: dict[str, int]
    variation: str = ""
    edits: list[list[Any]] | None = None


class Clocks(Model):
    sm_mhz: int
    memory_mhz: int
    celsius: int
    throttled_by: list[str]


class Assembly(Model):
    """The summaries of up to four kernels."""

    target: str
    kernels: list[dict[str, Any]]


class Profile(Model):
    """The roofline's `ceilings`, and ncu's figures for each launch of the two contenders."""

    date: str | None = None
    commit: str | None = None
    ceilings: dict[str, float]
    candidate: list[dict[str, Any]]
    baseline: list[dict[str, Any]]


class Tuning(Model):
    """A search. `settings` is empty unless the `fastest` were shown to beat the function's own.

    gain, interval, time_us: the fastest against the function as it came, on fresh samples.
    trials: for each configuration its values, its status, and its microseconds or a reason.
    """

    settings: Settings = {}
    fastest: Settings | None = None
    time_us: float | None = None
    gain: float | None = None
    interval: list[float] | None = None
    space: dict[str, list[Any]]
    sweep: bool
    seconds: float | None = None
    trials: list[list[Any]] = []
    cases: list[str]
    ran: str | None = None


def contender(rival: str) -> str:
    """Give a rival's name among the contenders, where it cannot be taken for one of ours."""
    return f"rival {rival}"


class ErrorMapData(Model):
    """Where an output is wrong, with its last dimension along the columns.

    cells: a coarse picture, with an x for each part that has a wrong element.
    edges: the lines between the programs' tiles, each as x, y, x, y. Sequences begin at the `boundaries`.
    """

    output: str
    shape: list[int]
    cells: list[str]
    edges: list[list[int]] = []
    boundaries: list[int] = []


class SuspectData(Model):
    place: str
    source: str
    reason: str


class Result(Model):
    """All that is known of one operator on one case, in one pass.

    The dicts of figures are by contender: candidate, baseline, floor, compiled, and "rival NAME".
    timed_pass: forward, backward, or forward and backward. They share a status and a reason, but the
        forward pass is not blamed for a wrong gradient. Only it has the case's bytes, flops and variations.
    origin: measured, imported as the user's own, or published with a `credit`.
    source_hash, winners: what was run. The result is stale if they differ from the manifest's.
    files: the key of the user's files as they were checked, in the record's `files`. A result without it
        was checked with the manifest's.
    behaviour: a digest of what the candidate, the reference and the case run, which is the same on any
        device. Once the files are edited, only a check that finds this behaviour again keeps it current.
    setup_hash: covers the reference, the contract and the case's build, and decides on reuse. A backward pass
        is stale if it differs from its forward pass's.
    ran: a hash of the kernels, launch settings, torch calls and inputs. Timings are reused while it holds.
    contract: the terms in force, where a function stands by the hash of its source. `looser` says that the
        iteration declared its own.
    status: passed, wrong, failed or not run.
    interrupted: the run ended here if it failed, and before this if it is not run.
    accuracy: that of the gradients in a backward pass. `tolerance` says in words what it was held to.
    variations: how many of each kind were judged. The kernel turned down those in `refused`.
    limits: the sizes at which the kernel would break, in words.
    calls_reference: on an operator's first passing case, if it made the reference's own torch calls.
    peak_bytes: the most that a call took from torch's allocator, beyond what was in use.
    tensor_flops: the tensor cores' measured FLOP/s, for the dtype of the first float argument.
    ratio, interval, verdict: against the baseline. `compiled` has the same against torch.compile.
    against: the rival that was the baseline, if the reference was not.
    samples_us: a list for each round, to four digits.
    settings: those of a tuned iteration. The first case of each dtype has the `tuning`.
    """

    case: CaseData
    operator: str
    timed_pass: str = format.FORWARD
    origin: str
    credit: str | None = None
    source_hash: str | None = None
    files: str | None = None
    behaviour: str | None = None
    setup_hash: str | None = None
    ran: str | None = None
    winners: dict[str, Settings] | None = None
    looser: bool = False
    contract: Any = None
    environment: Environment = Environment.model_construct()
    status: str
    reason: str = ""
    interrupted: bool = False
    accuracy: dict[str, Errors] = {}
    tolerance: str = ""
    variations: dict[str, int] = {}
    refused: list[str] = []
    limits: list[str] = []
    suspects: list[SuspectData] = []
    error_map: ErrorMapData | None = None
    reproduction: Reproduction | None = None
    calls_reference: bool = False
    timer: TimerSettings | None = None
    bytes: Traffic | None = None
    time_us: dict[str, float] = {}
    host_us: dict[str, float] = {}
    host_bound: bool = False
    peak_bytes: dict[str, int] = {}
    tensor_flops: float | None = None
    ratio: float | None = None
    interval: list[float] | None = None
    verdict: str = ""
    against: str | None = None
    compiled: Ratio | None = None
    rivals: dict[str, Rival] = {}
    clocks: Clocks | None = None
    samples_us: dict[str, list[list[float]]] = {}
    settings: Settings = {}
    tuning: Tuning | None = None
    assembly: Assembly | None = None
    profile: Profile | None = None

    @property
    def label(self) -> str:
        """Tables, plots and the gate take each pass for an operator of its own."""
        return self.operator + f" ({self.timed_pass})" * (self.timed_pass != format.FORWARD)

    @property
    def key(self) -> tuple[str, str]:
        return self.label, self.case.name

    @property
    def is_missing(self) -> bool:
        return self.interrupted and self.status == format.NOT_RUN

    def missing(self) -> Self:
        """Return what stands for this result until a run has finished it."""
        return self.updated(status=format.NOT_RUN, reason="the run did not finish it", interrupted=True)

    def died(self, reason: str) -> Self:
        """Return what stands for this result if the run ends while it works on it."""
        return self.updated(status=format.FAILED, reason=reason, interrupted=True)


class Record(Model):
    """`sources` has the text for each hash that its results use, and `files` the digests for each key."""

    format: int
    study: str
    iteration: str
    platform: Platform
    sources: dict[str, str]
    files: dict[str, Digests] = {}
    results: list[Result]


class Iteration(Model):
    """The hashes are the current ones, by operator.

    winners: the stored winners in use, by operator, platform, dtype and kernel.
    files: the user's files as the latest run found them, by operator.
    behaviours: by operator, those found with these files, each with the status that its check gave. The
        status is empty if the iteration was skipped.
    unchecked: the operators whose files have changed since their check last ran to its end.
    user_hashes: of the user's part of the source alone, so that an upgrade leaves its logs current.
    from_panel: whether it was kept in a tuning panel, so that no cell declares it.
    """

    name: str
    note: str
    source_hashes: dict[str, str]
    winners: dict[str, dict[str, dict[str, dict[str, Settings]]]] = {}
    files: dict[str, Digests] = {}
    behaviours: dict[str, dict[str, str]] = {}
    unchecked: list[str] = []
    user_hashes: dict[str, str] = {}
    from_panel: bool = False


class Manifest(Model):
    """`unfinished` says, by platform, why its latest run did not reach its end.

    dtypes: by operator and case, the dtype of each case that builds its own arguments.
    """

    format: int
    study: str
    gate: Number | None = None
    iterations: list[Iteration]
    unfinished: dict[str, str] = {}
    dtypes: dict[str, dict[str, str]] = {}
