"""What a Record and a manifest hold in format 1, which docs/records.md describes."""

from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from workbench.errors import BadInput
from workbench.records import format
from workbench.records.format import Platform

Number = int | float
Settings = dict[str, Any]


class Model(BaseModel):
    """A field that was never set is not written, and one that a later release added is kept."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True, defer_build=True)

    def updated(self, **fields: Any) -> Self:
        """Return a copy with these fields, apart from those that are None."""
        given = {name: value for name, value in self if name in self.model_fields_set}
        return type(self)(**given | {name: value for name, value in fields.items() if value is not None})

    def as_data(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class CaseData(Model):
    name: str
    group: str = ""
    out: bool = False
    bytes: int | None = None
    flops: int | None = None
    sizes: dict[str, int] = {}
    dtype: str = ""
    shape: list[int] = []
    layout: str = ""
    values: str = ""
    check_only: bool = False


class Environment(Model):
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
    """A failing call is its case at these `sizes`, changed by the `variation` of this name."""

    sizes: dict[str, int]
    variation: str


class Clocks(Model):
    sm_mhz: int
    memory_mhz: int
    celsius: int
    throttled_by: list[str]


class Assembly(Model):
    target: str
    kernels: list[dict[str, Any]]


class Profile(Model):
    date: str | None = None
    commit: str | None = None
    ceilings: dict[str, float]
    candidate: list[dict[str, Any]]
    baseline: list[dict[str, Any]]


class Tuning(Model):
    """`settings` is empty unless the `fastest` were shown to beat the function's own."""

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


class Result(Model):
    """All that is known of one operator on one case, in one pass. The dicts of figures are by contender."""

    case: CaseData
    operator: str
    timed_pass: str = format.FORWARD
    origin: str
    credit: str | None = None
    source_hash: str | None = None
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
    format: int
    study: str
    iteration: str
    platform: Platform
    sources: dict[str, str]
    results: list[Result]


class Iteration(Model):
    """`winners` is by operator, platform, dtype and kernel, and `files` by operator and path."""

    name: str
    note: str
    source_hashes: dict[str, str]
    winners: dict[str, dict[str, dict[str, dict[str, Settings]]]] = {}
    files: dict[str, dict[str, str]] = {}
    user_hashes: dict[str, str] = {}


class Manifest(Model):
    format: int
    study: str
    gate: Number | None = None
    iterations: list[Iteration]


Document = TypeVar("Document", Record, Manifest)


def read(path: Path, kind: type[Document]) -> Document:
    try:
        return kind.model_validate(format.loads(path))
    except ValidationError as error:
        first = error.errors()[0]
        fault = "lacks a field" if first["type"] == "missing" else "has a damaged field"
        where = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} {fault}, {where}; restore it from git or delete it") from None
