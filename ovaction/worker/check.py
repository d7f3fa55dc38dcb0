"""One model's way through the stages."""

import contextlib
import os
import shutil
from typing import TYPE_CHECKING, Any

import onnx
from msgspec.structs import replace

from ovaction.models import Model
from ovaction.protocol import Check, Checked
from ovaction.records.checks import OutputCheck
from ovaction.records.results import Result
from ovaction.records.terms import Reason, Stage
from ovaction.text import abridged, first_few
from ovaction.worker.cases.generate.remarks import GIVES_NAN
from ovaction.worker.checks.advice import (
    chance_warning,
    left_to_chance,
    recording_warnings,
    with_advice,
    with_random_marked,
    with_unset_memory_marked,
)
from ovaction.worker.checks.execution import Execution
from ovaction.worker.checks.own_sets import InputSet, ModelSets, SetFinder
from ovaction.worker.checks.unchecked import only_run
from ovaction.worker.context import Context, memory
from ovaction.worker.faults import Fault, bad_data, fault_from, unless_faulty
from ovaction.worker.model.external_data import External, check_externals
from ovaction.worker.model.graph import interface_of, operators_of, text_of
from ovaction.worker.model.ir_file import read_either
from ovaction.worker.model.onnx_file import ModelFile, externals_of_data, read_model
from ovaction.worker.runtimes.sessions import LocalSession, OtherBackend, hooks_from
from ovaction.worker.runtimes.version import Version, version_from

if TYPE_CHECKING:
    from ovaction.worker.checks.deployment import Deployment, Findings

_REASONS: dict[Stage, Reason] = {"validate": "not-onnx", "import": "import-error", "compile": "compile-error"}
# For each byte of weights: the file, the converted model and the device's layout. The reference adds its own.
_MEMORY_FACTOR = 3
MEMORY_FACTOR_WITH_REFERENCE = 6
_MAX_WARNINGS = 20
_OTHER_PARTS_SUFFICE = "The other decoders beside it suffice. If you don't deploy this one, leave it out:"
_NOTHING_LEFT = "No output is left to compare. Don't ignore them all; to leave the model out, use skip."


def check(job: Check, context: Context) -> Checked:
    held_before = memory("RssAnon")
    test = ModelTest(job, context)
    try:
        result = test.run()
    except Exception as error:
        result = test.failure(error)
    if result.reason == "out-of-memory":
        context.spent, context.repeatable = True, False
    # Results travel to comments and to other checkouts, where this path means nothing.
    folder = os.path.realpath(os.path.dirname(job.model.path)) + "/"
    seconds, peak = context.stage_seconds(), memory("VmHWM")
    result = replace(
        result,
        message=result.message.replace(folder, "") if folder != "//" else result.message,
        warnings=tuple(abridged(warning, 1000) for warning in result.warnings[:_MAX_WARNINGS]),
        seconds=round(sum(seconds.values()), 4),
        stage_seconds=seconds,
        peak_memory=peak,
        memory_growth=max(test.size, result.memory_growth, peak - memory("RssFile") - held_before),
    )
    return Checked(result, test.named(), context.repeatable)


class ModelTest:
    def __init__(self, job: Check, context: Context) -> None:
        self._job, self._context = job, context
        self._hooks = hooks_from(job.hooks)
        self._externals: list[External] = []
        self._known = Result("passed", "validate")  # what holds however the test ends
        self._usages = job.settings.usages_for(job.model)
        self.size = 0
        self.deployed: Findings | None = None

    def run(self) -> Result:
        job, context = self._job, self._context
        model = self._validated()
        if job.until == "validate":
            return self._known
        context.wait_for_memory(self._likely_need())
        context.enter("import", self._known.operators, so_far=self._known, named=self.named())
        version = version_from(model, job.model, job.settings, self._hooks, context)
        if job.model.parts:
            from ovaction.worker.drivers.encoder import with_known_sizes

            version = with_known_sizes(version)
        if job.settings.fixes_sizes and job.until != "import":
            from ovaction.worker.cases.fixed_sizes import with_fixed_sizes

            version = with_fixed_sizes(version)
        session = version.imported()
        context.hold(session)
        if job.until == "import":
            return replace(self._known, stage="import")
        context.enter("compile")
        deployment = self._deployment(version, session)
        warnings = self._compile(version, session)
        if deployment:
            deployment.load_ahead()
        self._learn(computed_in=session.computed_in)
        result, sets = self._executed(version, session)
        result = self._completed(replace(result, warnings=(*warnings, *result.warnings)))
        # The further checks may release the session, and a failure of theirs comes first.
        self.deployed = deployment.check(sets, result) if deployment else None
        result = self._unless_only_nan(_with_further_checks(result, version, session), version, session, sets)
        return self.deployed.added_to(result) if self.deployed else result

    def _deployment(self, version: Version, session: LocalSession) -> "Deployment | None":
        if isinstance(session, OtherBackend) or not self._usages:
            return None
        from ovaction.worker.checks.deployment import Deployment

        deployment = Deployment(version, session, self._usages)
        if not self._job.in_turn:
            deployment.compile_ahead()
        return deployment

    def _compile(self, version: Version, session: LocalSession) -> list[str]:
        """Gives the warnings."""
        left_out = [each.name for each in self._job.model.data.sets if each not in version.model.data.sets]
        warnings = [f"Not run, since reshape fixes other sizes: {first_few(left_out, 3)}."] if left_out else []
        if isinstance(session, OtherBackend):
            return warnings
        folder = self._context.scratch() if "cache" in self._usages else None
        if folder and shutil.disk_usage(folder).free > _MEMORY_FACTOR * self.size:
            session.compile_into(str(folder))
        else:
            session.compile()
            warnings += ["The disk has no room for its compile cache, so that wasn't checked."] if folder else []
            self._context.repeatable &= not folder
        return [*warnings, *session.device_warnings]

    def _unless_only_nan(self, result: Result, version: Version, session: LocalSession, sets: list[InputSet]) -> Result:
        """Generated inputs count as invalid where they give NaN, which must not hide a model that gives no more."""
        if result.failed or result.stage == "compare" or result.generated or result.decoding:
            return result
        if not (version.ir or GIVES_NAN in result.message):
            return result  # inputs that the reference refuses may well hang or crash OpenVINO
        from ovaction.worker.checks.only_nan import only_nan

        failure = only_nan(version, session, sets)
        return self._completed(replace(failure, warnings=result.warnings)) if failure else result

    def failure(self, error: Exception) -> Result:
        stage = self._context.stage
        fault = fault_from(error, _REASONS.get(stage, "execute-error"))
        self._context.repeatable &= isinstance(error, Fault)
        # An import can tell which operators are unsupported.
        self._learn(operators=getattr(fault, "operators", self._known.operators))
        result = replace(self._known, status="failed", stage=stage, reason=fault.reason)
        model = self._job.model
        if stage in ("import", "compile") and model.role == "decoder_merged" and "decoder" in model.parts:
            message = f"{fault.message.rstrip('.')}. {_OTHER_PARTS_SUFFICE}"
            fault = Fault(fault.reason, message, fault.cause, ("skip = true", 'reason = "the other decoders suffice"'))
        return replace(result, message=fault.message, cause=fault.cause, rule=fault.rule)

    def named(self) -> tuple[tuple[int, bytes], ...]:
        positions = {path: position for position, path in reversed(list(enumerate(self._job.model.files)))}
        found = {(positions[e.owner], os.fsencode(location)) for e in self._externals for location in e.locations}
        return tuple(sorted(found))

    def _validated(self) -> ModelFile:
        model = read_either(self._job.model.path)
        # An IR's layers say nothing of how much of ONNX is covered.
        operators = () if self._job.model.is_ir else operators_of(model.proto)
        self._learn(operators=operators, interface=interface_of(model.proto.graph))
        self._externals = model.externals + externals_of_data(self._job.model.data, model.proto.graph)
        check_externals(self._externals)
        self._externals += _externals_of_source(self._job.model) + _externals_of_parts(self._job.model)
        self.size = model.size
        if self._job.until != "validate":
            self._learn(side_files=_summaries(self._job.model, model.proto))
        return model

    def _executed(self, version: Version, session: LocalSession) -> tuple[Result, list[InputSet]]:
        job, context, model = replace(self._job, model=version.model), self._context, version.file
        if job.model.data.problem:
            context.enter("execute")
            raise bad_data(job.model.data.problem)
        if job.model.is_ir and not job.model.data.present:
            if job.model.original:
                # The comparison with its source runs it, and reports what doesn't run.
                with unless_faulty():
                    return Result("passed", "compile"), only_run(version, session)[1] if self._usages else []
                return Result("passed", "compile"), []
            context.enter("execute", so_far=self._known)
            result, sets = only_run(version, session)
            self._learn(generated=result.generated)
            return result, sets
        finder = SetFinder(version, session.precision)
        found = finder.find(may_spare_noise=True)
        self._learn(generated=found.made.generated)
        if found.made.reason == "bad-test-data" and not job.model.data.present:
            context.enter("execute")
            raise bad_data(found.made.message)
        by_chance = left_to_chance(model.proto, finder.comparison) if job.model.data.sets else []
        # A reused request goes on with its random numbers and its state, so it would differ for no fault.
        reuse = session.has_requests and not by_chance and not version.is_stateful
        result = Execution(session, self._announce, reuse).run(found.sets)
        if found.need_noise(result.checks):
            self._announce("execute", ())
            found = finder.find()
            self._learn(generated=found.made.generated)
            result = Execution(session, self._announce, reuse).run(found.sets)
        self._announce(context.stage, result.checks)
        if by_chance:
            context.repeatable = False
            found.warnings.append(chance_warning(by_chance))
            result = with_random_marked(result, by_chance)
        elif result.failed:
            result = with_unset_memory_marked(result, found.sets, session)
            result = with_advice(result, found.sets, session, finder, operators_of(model.proto))
        if not result.checks:
            result = self._with_nothing_compared(result, found, job.model)
        found.warnings += recording_warnings(job.settings, found.sets, session.computed_in)
        return replace(result, warnings=(*found.warnings, *result.warnings)), found.sets

    def _with_nothing_compared(self, result: Result, found: ModelSets, model: Model) -> Result:
        made = found.made
        if model.data.present or not made.reason:
            self._context.enter("execute")
            raise bad_data(_NOTHING_LEFT)
        stage: Stage = "execute" if found.sets else "compile"
        return replace(result, stage=stage, reason=made.reason, message=made.message, rule=made.rule)

    def _announce(self, stage: Stage, checks: tuple[OutputCheck, ...] | None) -> None:
        if checks is not None:
            self._learn(checks=checks)
        self._context.enter(stage, so_far=None if checks is None else self._known)

    def _learn(self, **facts: Any) -> None:
        self._known = replace(self._known, **facts)

    def _completed(self, result: Result) -> Result:
        known = self._known
        result = replace(result, operators=known.operators, interface=known.interface)
        return replace(result, computed_in=known.computed_in, generated=known.generated, side_files=known.side_files)

    def _likely_need(self) -> int:
        model, settings = self._job.model, self._job.settings
        sets = [sum(os.path.getsize(f) for f in data_set.files if os.path.isfile(f)) for data_set in model.data.sets]
        asks_reference = not model.data.present or model.samples or settings.corners or settings.tolerance == "measured"
        factor = MEMORY_FACTOR_WITH_REFERENCE if asks_reference or self._usages else _MEMORY_FACTOR
        return (self.size + max(sets, default=0)) * factor


def _externals_of_source(model: Model) -> list[External]:
    """They shape the result, so its cache key needs them."""
    with contextlib.suppress(Fault):
        if model.original:
            file = read_model(model.original.path)
            return file.externals + externals_of_data(model.original.data, file.proto.graph)
    return []


def _externals_of_parts(model: Model) -> list[External]:
    """A part that can't be read fails its own test."""
    externals = []
    for part in (part for part in model.other_parts if not part.is_ir):
        with contextlib.suppress(Fault):
            externals += read_model(part.path).externals
    return externals


def _with_further_checks(result: Result, version: Version, session: LocalSession) -> Result:
    """Each is imported only by a model that may need it, since a worker's start is most of a small run."""
    if "logits" in version.output_names:
        from ovaction.worker.checks.decoder import with_cache_check

        result = with_cache_check(result, version, session, version.context)
    if version.model.original or (version.settings.frontend == "ir" and not version.ir):
        from ovaction.worker.checks.copies import with_source_checks

        return with_source_checks(result, version, session)
    if version.settings.compared_later or not (
        version.settings.labels or version.model.scorer or version.model.samples
    ):
        return result
    from ovaction.worker.checks.labelled import with_quality

    return with_quality(result, version, session)


def _summaries(model: Model, proto: onnx.ModelProto) -> dict[str, Any]:
    if not (model.side_files or proto.metadata_props):
        return {}  # and the parsers needn't load
    from ovaction.side_files.meaning import summaries_of

    return summaries_of(model.side_files, {text_of(entry.key): text_of(entry.value) for entry in proto.metadata_props})
