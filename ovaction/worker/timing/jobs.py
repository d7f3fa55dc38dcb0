"""A worker's part in timing: it keeps one model compiled, and runs it when it is told to."""

import pickle
from pathlib import Path

from ovaction.protocol.checking import Hooks
from ovaction.protocol.timing import ChooseInputs, LoadModel, TakeTurn, Timed, TimingJob
from ovaction.worker.context import Context, memory, reset_peak_memory
from ovaction.worker.drift.input_sets import SharedSets
from ovaction.worker.drift.version import version_of
from ovaction.worker.faults import fault_from
from ovaction.worker.runtime import OpenVino, device_precision
from ovaction.worker.timing.clocks import Stopwatch

_loaded: list[OpenVino] = []


def answer(job: TimingJob, context: Context) -> Timed:
    try:
        match job:
            case ChooseInputs():
                return _choose_inputs(job, context)
            case LoadModel():
                return _load(job, context)
            case TakeTurn():
                return _take_turn(job)
    except Exception as error:
        return Timed(problem=fault_from(error, "execute-error").message)


def _choose_inputs(job: ChooseInputs, context: Context) -> Timed:
    """Real inputs come first: the work may depend on their size and their values."""
    old, new = (version_of(plan.model, plan.settings, Hooks(), context) for plan in (job.old, job.new))
    shared = SharedSets(old, new, context)
    shared.add_samples()
    if not shared.sets:
        shared.add_test_data()
    if not shared.sets:
        shared.add_generated(None, device_precision(old.settings))
    if not shared.sets:
        return Timed(problem="No set of inputs fits both sides.")
    Path(job.old_file).write_bytes(pickle.dumps(shared.sets[0].old))
    Path(job.new_file).write_bytes(pickle.dumps(shared.sets[0].new))
    return Timed()


def _load(job: LoadModel, context: Context) -> Timed:
    version = version_of(job.model, job.settings, Hooks(), context)
    inputs = pickle.loads(Path(job.inputs).read_bytes())
    # It compiles a model of one node, so that OpenVINO's own start is neither timed nor weighed.
    device_precision(job.settings)
    reset_peak_memory()
    without_model = memory("VmRSS")
    stopwatch = Stopwatch()
    engine = version.compiled()
    cpu, wall = stopwatch.cpu_and_wall_seconds()
    assert isinstance(engine, OpenVino)
    engine.run(inputs)
    _loaded.append(engine)
    return Timed(cpu, wall, memory("VmHWM") - without_model)


def _take_turn(job: TakeTurn) -> Timed:
    times = []
    for _ in range(job.inferences):
        stopwatch = Stopwatch()
        _loaded[-1].infer_again()
        times.append(stopwatch.cpu_and_wall_seconds())
    return Timed(min(cpu for cpu, _ in times), min(wall for _, wall in times))
