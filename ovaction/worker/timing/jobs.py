"""A worker's part in timing: it keeps one model compiled, and runs it when it is told to."""

import pickle
from pathlib import Path

from ovaction.protocol.reference import MakeData
from ovaction.protocol.timing import ChooseInputs, LoadModel, TakeTurn, Timed, TimingJob
from ovaction.worker.context import Context, memory, reset_peak_memory
from ovaction.worker.datasets import Value, check_inputs, read_sample
from ovaction.worker.faults import Fault, fault_from
from ovaction.worker.generate.client import ask_reference, sample_of
from ovaction.worker.graph import fed_inputs
from ovaction.worker.input_sets import named_samples, read_real_inputs
from ovaction.worker.runtime import OpenVino, device_precision
from ovaction.worker.staging import loadable_path
from ovaction.worker.timing.clocks import cpu_and_wall_seconds
from ovaction.worker.validate import validated

_loaded: list[OpenVino] = []


def answer(job: TimingJob, context: Context) -> Timed:
    try:
        match job:
            case ChooseInputs():
                Path(job.file).write_bytes(pickle.dumps(_first_inputs(job, context)))
                return Timed()
            case LoadModel():
                return _load(job, context)
            case TakeTurn():
                return _take_turn(job)
    except Exception as error:
        return Timed(problem=fault_from(error, "execute-error").message)


def _first_inputs(job: ChooseInputs, context: Context) -> list[Value]:
    """Real inputs come first: the work may depend on their size and their values."""
    file = validated(job.model)
    for name, path in named_samples(job.model).items():
        return read_real_inputs(name, path, file.proto.graph).inputs
    if job.model.data.sets:
        return read_sample(job.model.data.sets[0], file.proto.graph).inputs
    path, precision = loadable_path(file, context), device_precision(job.settings)
    made = ask_reference(MakeData(path, job.settings, precision, first_only=True), context)
    if not made.sets:
        raise Fault("no-inputs", made.message)
    return sample_of(made.sets[0]).inputs


def _load(job: LoadModel, context: Context) -> Timed:
    file = validated(job.model)
    path = loadable_path(file, context)
    inputs = pickle.loads(Path(job.inputs).read_bytes())
    check_inputs(inputs, fed_inputs(file.proto.graph), "The inputs for both sides")
    engine = OpenVino(job.settings)
    # It compiles a model of one node, so that OpenVINO's own start is neither timed nor weighed.
    device_precision(job.settings)
    reset_peak_memory()
    without_model = memory("VmRSS")

    def compile_model() -> None:
        engine.load(path, file.proto.graph, ())
        engine.compile()

    cpu, wall = cpu_and_wall_seconds(compile_model)
    engine.run(inputs)
    _loaded.append(engine)
    return Timed(cpu, wall, memory("VmHWM") - without_model)


def _take_turn(job: TakeTurn) -> Timed:
    times = [cpu_and_wall_seconds(_loaded[-1].infer_again) for _ in range(job.inferences)]
    return Timed(min(cpu for cpu, _ in times), min(wall for _, wall in times))
