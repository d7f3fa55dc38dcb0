"""What a model did and was held to. A baseline stores such entries, and the gate compares two of them."""

from msgspec.structs import replace

from ovaction.records.checks import Bound, CheckFault, Origin, OutputCheck
from ovaction.records.quality import Quality
from ovaction.records.results import Interface, Result
from ovaction.records.runs import Judged
from ovaction.records.terms import IMPORT_STAGES, STAGES, Precision, Reason, Record, Stage, Status, Usage
from ovaction.side_files.summary import Meaning, digest_of
from ovaction.text import round_up

Key = tuple[str, str, Precision | None]


class CheckEntry(Record, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    set: str
    output: str
    passed: bool
    fault: CheckFault | None = None
    error: float | None = None  # the largest, where values are off and another run would repeat it
    origin: Origin = "shipped"
    inputs: str = ""
    expected: str = ""
    bound: Bound | None = None  # None: compared exactly
    usage: Usage | None = None

    @property
    def gave_output(self) -> bool:
        return self.fault not in ("error", "bad-data")


class Labelled(Record, frozen=True):
    """The samples that a model's quality was measured on."""

    samples: int
    classes: str  # a digest of how many each class has


class Entry(Record, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    device: str
    precision: Precision | None
    status: Status
    stage: Stage
    reason: Reason | None = None
    data: str | None = None  # a digest of the test data
    digest: str | None = None  # of the model; without it, nothing from here on is known
    computed_in: str | None = None  # where that isn't `precision`
    interface: Interface | None = None
    checks: tuple[CheckEntry, ...] = ()
    side_files: dict[str, Meaning] | None = {}  # a summary of each; None where they are unknown
    labelled: Labelled | None = None

    @property
    def key(self) -> Key:
        return self.id, self.device, self.precision

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "skipped")

    @property
    def gives_outputs(self) -> bool:
        """Or may, on inputs other than its own test data's."""
        if self.status == "passed":
            return self.stage not in IMPORT_STAGES
        return self.reason == "bad-test-data" or any(check.gave_output for check in self.checks)

    @property
    def has_truth(self) -> bool:
        """A decoder that passes with no value checked has checks too, but they only hold it to itself."""
        is_unchecked = self.status == "passed" and self.stage != "compare"
        return not is_unchecked and any(check.gave_output and not check.usage for check in self.checks)

    def rank_of(self, check: CheckEntry) -> tuple[bool, bool, bool]:
        """Sorts failing checks as a result's message does: the plainest inputs first, then a set that didn't run."""
        is_plain = check.origin == "shipped" or check.set == self.checks[0].set
        return bool(check.usage), not is_plain, check.gave_output

    def stops_before(self, other: "Entry") -> bool:
        return STAGES.index(self.stage) < STAGES.index(other.stage)


def entry_of(key: Key, result: Result, data: str | None, digest: str | None) -> Entry:
    """It holds no time, and nothing else that differs between two runs on one machine."""
    outline = Entry(*key, result.status, result.stage, result.reason, data, side_files=None)
    if digest is None:
        return outline
    return replace(
        outline,
        digest=digest,
        computed_in=None if result.computed_in == outline.precision else result.computed_in,
        interface=result.interface,
        checks=tuple(map(_check_entry, result.checks)),
        side_files=result.side_files,
        labelled=_labelled(result.quality) if result.quality else None,
    )


def entry_of_judged(model: Judged) -> Entry:
    return entry_of((model.id, model.device, model.precision), model, model.data_digest, model.digest)


def _labelled(quality: Quality) -> Labelled:
    return Labelled(
        quality.samples, digest_of({tally.name: tally.samples for tally in quality.classes if tally.samples})
    )


def _check_entry(check: OutputCheck) -> CheckEntry:
    has_error = check.fault in ("values", "norm") and not check.unstable
    # Unset memory holds a NaN in one run, and none in the next.
    fault = "values" if check.unstable and check.fault in ("norm", "nan") else check.fault
    bound = check.bound
    if bound and bound.measured:
        bound = replace(bound, source="measured")
    return CheckEntry(
        check.data_set,
        check.output,
        check.passed,
        fault=None if check.passed else fault or "values",
        error=round_up(min(check.largest_error, 1e300)) if has_error else None,
        origin=check.origin,
        inputs=check.inputs,
        expected=check.expected,
        bound=bound,
        usage=check.usage,
    )
