"""The reproducer of a regression that no part of the model shows: the model itself."""

import shutil
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ovaction.protocol.explaining import Explain
from ovaction.records.checks import Bound
from ovaction.worker.context import Context
from ovaction.worker.explain.cutouts import Cutout
from ovaction.worker.explain.reproducer import write_reproducer, write_script
from ovaction.worker.explain.subject import Subject, failure_to_explain, read_or_none
from ovaction.worker.explain.trace import ReferenceTrace
from ovaction.worker.input_sets import InputSet
from ovaction.worker.postprocess import steps_by_output


def write_whole(folder: Path, job: Explain, context: Context) -> None:
    model, settings, check = job.model, job.settings, failure_to_explain(job.result)
    # An IR is held to its source's outputs.
    subject = Subject(replace(job, model=model.source) if model.is_ir and model.source else job, context)
    as_ir = settings.frontend == "ir" and job.result.failed and check is None
    max_drift = settings.max_drift if model.is_ir or as_ir else None
    if check and check.only_reused:
        sets = subject.sets + subject.sets[:1]
    elif max_drift is not None:
        sets = subject.sets
    else:
        sets = [subject.failing_set] if subject.failing_set else []
    traces = [_expectation(given, subject, max_drift) for given in sets] or [ReferenceTrace()]
    cutouts = [Cutout(subject.model, trace) for trace in traces]
    if model.is_ir:
        folder.mkdir(parents=True, exist_ok=True)
        for path in map(Path, (model.path, *model.weights)):
            if path.exists():
                shutil.copyfile(path, folder / f"model{path.suffix.lower()}")
    else:
        write_reproducer(folder, cutouts[0], subject.path)
    name = "model.xml" if model.is_ir else "model.onnx"
    write_script(folder, cutouts, settings, name, as_ir=as_ir, timed=not job.result.failed)


def _expectation(given: InputSet, subject: Subject, max_drift: float | None) -> ReferenceTrace:
    """The set's own values and bounds. The script has no post-processing, so it leaves such outputs out."""
    sample, comparison = read_or_none(given), given.comparison
    if sample is None:
        return ReferenceTrace()
    trace = ReferenceTrace(values=subject.inputs_of(sample))
    steps = steps_by_output(comparison.settings.postprocess, comparison.names)
    compared = comparison.compared_names()
    ports = subject.model.graph.output
    for port, name, own_steps, value in zip(ports, comparison.names, steps, sample.expected, strict=False):
        trace.values[port.name] = value
        if own_steps or name not in compared or not isinstance(value, np.ndarray):
            trace.bounds[port.name] = None
        elif max_drift is not None:
            trace.bounds[port.name] = Bound(0.0, 0.0, "max-drift", outliers=value.size, relative_rms=max_drift)
        elif bound := comparison.bound_for(name, value):
            trace.bounds[port.name] = bound
    return trace
