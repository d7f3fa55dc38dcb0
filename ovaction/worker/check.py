"""One model's way through the stages."""

import os
import pickle
from functools import partial
from typing import TYPE_CHECKING, Any

import onnx
from msgspec.structs import replace

from ovaction.protocol.checking import Check, Checked, Hooks
from ovaction.protocol.reference import MakeData
from ovaction.records.generated import GeneratedInputs
from ovaction.records.results import Interface, Operator, Result
from ovaction.records.terms import Reason, Stage
from ovaction.worker.comparison import Comparison
from ovaction.worker.context import Context, memory
from ovaction.worker.datasets import bad_data, read_sample
from ovaction.worker.execution import Execution, InputSet
from ovaction.worker.external_data import External, check_externals
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.generate.client import ask_reference, sample_from, with_bounds
from ovaction.worker.graph import operators_of, text_of
from ovaction.worker.interface import interface_of
from ovaction.worker.other_backend import OtherBackend
from ovaction.worker.staging import loadable_path
from ovaction.worker.validate import ModelFile, externals_of_data, read_model

if TYPE_CHECKING:
    from ovaction.worker.runtime import OpenVino

_REASONS: dict[Stage, Reason] = {"validate": "not-onnx", "import": "import-error", "compile": "compile-error"}
# For each byte of weights: the file, the converted model and the device's layout. The reference adds its own.
_MEMORY_FACTOR = 3
MEMORY_FACTOR_WITH_REFERENCE = 6


def check(job: Check, context: Context) -> Checked:
    trial = Trial(job, context)
    try:
        result = trial.result()
    except Exception as error:
        fault = fault_from(error, _REASONS.get(context.stage, "execute-error"))
        context.repeatable &= isinstance(error, Fault)
        trial.operators = getattr(fault, "operators", trial.operators)
        # Results travel to comments and to other checkouts, where this path means nothing.
        message = fault.message.replace(os.path.realpath(os.path.dirname(job.model.path)) + "/", "")
        result = Result("failed", context.stage, fault.reason, message, fault.cause)
    if result.reason == "out-of-memory":
        context.spent, context.repeatable = True, False
    seconds = context.stage_seconds()
    result = replace(
        result,
        seconds=round(sum(seconds.values()), 4),
        stage_seconds=seconds,
        peak_memory=memory("VmHWM"),
        operators=trial.operators,
        generated=trial.generated,
        interface=trial.interface,
        computed_in=trial.computed_in,
    )
    return Checked(result, trial.named(), context.repeatable)


class Trial:
    def __init__(self, job: Check, context: Context) -> None:
        self._job, self._context = job, context
        self._hooks: Any = pickle.loads(job.hooks) if job.hooks else Hooks()
        self._externals: list[External] = []
        self.operators: tuple[Operator, ...] = ()
        self.generated: GeneratedInputs | None = None
        self.interface: Interface | None = None
        self.computed_in: str | None = None

    def named(self) -> tuple[tuple[int, bytes], ...]:
        positions = {path: position for position, path in enumerate(self._job.model.files)}
        found = {(positions[e.owner], os.fsencode(location)) for e in self._externals for location in e.locations}
        return tuple(sorted(found))

    def _validated(self) -> ModelFile:
        model = read_model(self._job.model.path)
        self.operators, self.interface = operators_of(model.proto), interface_of(model.proto.graph)
        self._externals = model.externals + externals_of_data(self._job.model.data, model.proto.graph)
        check_externals(self._externals)
        return model

    def result(self) -> Result:
        job, context = self._job, self._context
        model, data = self._validated(), job.model.data
        if job.until == "validate":
            return Result("passed", "validate")
        context.wait_for_memory(self._likely_need(model))
        context.enter("import", self.operators)
        # Strings can corrupt OpenVINO's heap, and the next model would pay for it.
        context.spent |= _uses_strings(model.proto)
        path, engine = loadable_path(model, context), self._engine()
        context.hold(engine)
        engine.load(path, model.proto.graph, self.operators)
        if job.until == "import":
            return Result("passed", "import")
        context.enter("compile")
        engine.compile()
        self.computed_in = engine.computed_in
        names = [text_of(port.name) for port in model.proto.graph.output]
        comparison = Comparison(names, job.settings, self._hooks.postprocess)
        if not data.present:
            return self._against_reference(path, engine, comparison)
        if problem := data.problem or job.settings.problem:
            context.enter("execute")
            raise bad_data(problem)
        sets = [
            InputSet(s.name, partial(read_sample, s, model.proto.graph), comparison, since=s.since) for s in data.sets
        ]
        return self._executed(engine, sets)

    def _executed(self, engine: "OpenVino | OtherBackend", sets: list[InputSet]) -> Result:
        execution = Execution(engine.run, self._context, Result("passed", "execute"))
        execution.run(sets)
        return execution.result()

    def _against_reference(self, path: str, engine: "OpenVino | OtherBackend", comparison: Comparison) -> Result:
        context = self._context
        made = ask_reference(MakeData(path, self._job.settings, engine.precision), context)
        self.generated = made.generated
        if made.reason == "bad-test-data":
            context.enter("execute")
            raise Fault(made.reason, made.message)
        early = Result("passed", "compile", made.reason, made.message, warnings=made.warnings, rule=made.rule)
        if made.reason == "nondeterministic" and engine.reports_errors():
            context.enter("execute")
            engine.run(sample_from(made).inputs)
            return replace(early, stage="execute")
        if made.reason:
            return early
        comparison.settings = with_bounds(self._job.settings, made)
        sample = sample_from(made)
        result = self._executed(engine, [InputSet(sample.name, lambda: sample, comparison, "generated")])
        return replace(result, warnings=made.warnings + result.warnings)

    def _engine(self) -> "OpenVino | OtherBackend":
        if self._hooks.backend is not None:
            return OtherBackend(self._hooks.backend, self._job.settings.device)
        from ovaction.worker.runtime import OpenVino

        return OpenVino(self._job.settings)

    def _likely_need(self, model: ModelFile) -> int:
        data = self._job.model.data
        sets = [sum(os.path.getsize(f) for f in data_set.files if os.path.isfile(f)) for data_set in data.sets]
        return (model.size + max(sets, default=0)) * (_MEMORY_FACTOR if data.present else MEMORY_FACTOR_WITH_REFERENCE)


def _uses_strings(model: onnx.ModelProto) -> bool:
    ports = (*model.graph.input, *model.graph.output)
    return any(port.type.tensor_type.elem_type == onnx.TensorProto.STRING for port in ports)
