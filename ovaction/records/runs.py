"""A whole run, and each model's verdict in it."""

from typing import Literal

from ovaction.records.changes import Change
from ovaction.records.checks import OutputCheck
from ovaction.records.results import Result
from ovaction.records.terms import Conclusion, FailOn, Precision, Record, Verdict

FORMAT = 4  # of results.json, and of the baseline that is written from it


class Judged(Result, frozen=True, kw_only=True):
    """One entry of `models`."""

    id: str
    device: str
    precision: Precision | None  # as asked for; None on another backend, which chooses its own
    verdict: Verdict
    closes_gate: bool = False
    xfail: str | None = None  # the reason of the xfail that covers this failure, or that expected one
    note: str = ""  # why this verdict, where the result alone doesn't say
    regressed_check: OutputCheck | None = None  # the one among `checks` that made it `regressed`, where one did
    cached: bool = False
    file: str | None = None  # from the working folder; None for a model that lies elsewhere
    data_digest: str | None = None  # of the shipped test data
    digest: str | None = None  # of the model and its external data
    change: Change | None = None
    new: bool = False  # there is a baseline or another side, and it doesn't know this model
    unchanged: bool = False  # skipped, because it is the same on the other side
    moved_from: str | None = None  # its id in the baseline or on the other side, where that was another
    parts: dict[str, str] = {}  # of a model of several files: each one's id by its role, its own among them

    @property
    def earlier_id(self) -> str | None:
        """Where it was compared with a model of another id."""
        return self.moved_from or (self.change.replaces if self.change else None)


class Environment(Record, frozen=True):
    ovaction: str
    cpu: str
    python: str = ""
    openvino: str | None = None  # the release that really ran; None for `validate`
    openvino_build: str | None = None
    onnx: str | None = None
    reference: str | None = None
    devices: dict[str, str] = {}  # the full name of each device


class Selection(Record, frozen=True):
    sources: tuple[str, ...] = ()  # without credentials
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    digest: str = ""  # of the selected ids in all shards, by which `merge` knows that they saw one zoo
    left_out: int = 0  # how many models `include` and `exclude` leave out


class Shard(Record, frozen=True):
    index: int  # from 1
    count: int


class Whole(Record, frozen=True):
    """Digests of the run that a shard is a part of. `merge` joins only shards that agree on them."""

    settings: str
    baseline: str
    contents: str


class Part(Record, frozen=True):
    """One of the runs that a merge joined; the shards of one device and precision are one part."""

    command: tuple[str, ...]
    selection: Selection
    device: str
    precision: Precision | None


class Removed(Record, frozen=True, order=True):
    id: str
    device: str
    precision: Precision | None


class Weakening(Record, frozen=True, order=True):
    """One way in which a change relaxes its own check."""

    kind: str
    subject: str  # a model id or a config key
    detail: str


class OperatorCoverage(Record, frozen=True):
    domain: str
    op_type: str
    opset: int
    models: int
    imported: int
    passed: int  # with values compared


class Blocker(Record, frozen=True):
    domain: str
    op_type: str
    models: int  # how many it blocks
    unblocks: int  # how many have no other unsupported operator


class Coverage(Record, frozen=True):
    operators: tuple[OperatorCoverage, ...] = ()
    untested: tuple[str, ...] = ()  # standard operators that no model uses
    unsupported: tuple[Blocker, ...] = ()


class Run(Record, frozen=True, kw_only=True):
    format: int = FORMAT
    conclusion: Conclusion
    complete: bool = True
    mode: Literal["run", "validate"] = "run"
    diff: bool = False  # made by `ovaction diff`, so that no gate depends on it
    command: tuple[str, ...] = ()  # repeats the run; without credentials
    selection: Selection = Selection()
    shard: Shard | None = None
    shard_of: Whole | None = None
    fail_on: FailOn = "regression"
    precision: Precision | None = "f32"  # unless a rule gives a model another; None with `backend` or unlike parts
    backend: str | None = None  # the name of what ran in OpenVINO's place
    baseline: str | None = None  # where it came from, in words
    against: str | None = None  # the other side, in words
    parts: tuple[Part, ...] = ()  # of a merge; `command`, `selection` and `precision` then hold only what all share
    environment: Environment
    revisions: dict[str, str] = {}  # the commit or hash of each downloaded source
    seconds: float = 0.0
    unfinished: int = 0  # selected models that a cancelled run didn't get to
    unfinished_ids: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()  # those of the warnings that put the answer in doubt, and so lead a report
    weakened: tuple[Weakening, ...] = ()
    removed: tuple[Removed, ...] = ()
    models: tuple[Judged, ...] = ()
    coverage: Coverage = Coverage()
