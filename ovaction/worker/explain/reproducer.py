"""Writes a cut-out, or failing that the whole model, as a zoo of one model: for each trial, and for a bug report."""

import dataclasses
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import numpy_helper

from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.protocol import Bounds, Check, Explain, Hooks
from ovaction.records.checks import Bound, OutputCheck
from ovaction.worker.cases.shared_sets import SharedSets
from ovaction.worker.check import ModelTest
from ovaction.worker.checks.own_sets import InputSet
from ovaction.worker.context import Context
from ovaction.worker.explain.cutouts import Cutout
from ovaction.worker.explain.subject import ReferenceTrace, Subject, failure_to_explain, read_or_none
from ovaction.worker.metrics.elementwise import EXACT
from ovaction.worker.metrics.output_rules import label_of, steps_by_output
from ovaction.worker.model.external_data import externals_in, load_externals
from ovaction.worker.model.graph import fed_inputs, text_of
from ovaction.worker.model.values import widened
from ovaction.worker.noise.noise import grade_of
from ovaction.worker.recording import write_data
from ovaction.worker.runtimes.on_openvino import compile_properties
from ovaction.worker.runtimes.ov_tensors import RAW_BY_DTYPE
from ovaction.worker.runtimes.version import Version, version_of
from ovaction.worker.usage.defaults import DEFAULTS
from ovaction.worker.usage.trials import Trial

_MOST_INLINE = 2**30


def write_zoo(folder: Path, cutout: Cutout, source: str) -> None:
    """`source` is the model that it was cut from, beside which its external data lies."""
    folder.mkdir(parents=True, exist_ok=True)
    for external in externals_in(source, cutout.model):
        copy = folder / external.locations[0]
        # Not a hard link: the cache would take the original for replaced.
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(external.path, copy)
    (folder / "model.onnx").write_bytes(cutout.model.SerializeToString())
    if cutout.has_values:
        inputs, outputs = (
            [numpy_helper.from_array(cutout.trace.values[name], name).SerializeToString() for name in names]
            for names in (cutout.inputs, cutout.outputs)
        )
        write_data(folder, inputs, outputs, cutout.bounds)


def write_reproducer(folder: Path, cutout: Cutout, source: str) -> None:
    """As one file, where it can be."""
    if sum(external.size for external in externals_in(source, cutout.model)) < _MOST_INLINE:
        load_externals(source, cutout.model)
    write_zoo(folder, cutout, source)


def write_script(
    folder: Path,
    sets: Sequence[Cutout],
    settings: Settings,
    model: str = "model.onnx",
    as_ir: bool = False,
    timed: bool = False,
    trial: Trial | None = None,
) -> None:
    """`sets` are one model with different values, which the script gives to one request in turn.

    Where they are the calls of a `trial`, the request keeps its state.
    """
    with_inputs = [cutout for cutout in sets if cutout.has_inputs]
    sized, of_logits = with_inputs[:1] if settings.fixes_sizes else [], bool(trial and trial.of_logits)
    case = {
        "model": model,
        "as_ir": as_ir,
        "device": settings.device,
        "properties": compile_properties(settings.device, settings.precision, settings.properties),
        "timed": timed,
        "from_cache": settings.usage == ("cache",),
        "keeps_state": trial is not None,
        "shapes": [each.trace.values[name].shape for each in sized for name in each.inputs],
        "inputs": list(map(text_of, sets[0].inputs)),
        "outputs": list(map(text_of, sets[0].outputs)),
        "sets": [_write_set(folder / f"set_{n}.npz", each, of_logits) for n, each in enumerate(with_inputs)],
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    shutil.copyfile(Path(__file__).with_name("repro_script.py"), folder / "repro.py")


def _write_set(path: Path, cutout: Cutout, of_logits: bool) -> dict[str, Any]:
    """Writes the data in types that NumPy alone can read, and gives what the script must know of them."""
    arrays: dict[str, Any] = {}
    inputs, outputs = [], []
    for position, name in enumerate(cutout.inputs):
        value = cutout.trace.values[name]
        raw = RAW_BY_DTYPE.get(value.dtype)
        inputs.append(raw and {"type": raw, "shape": value.shape})
        packed = np.frombuffer(numpy_helper.from_array(value).raw_data, np.uint8) if raw else None
        arrays[f"input_{position}"] = _plain(value) if packed is None else packed
    for position, name in enumerate(cutout.outputs):
        value, bound = cutout.trace.values.get(name), cutout.trace.bounds.get(name, EXACT)
        if bound is None or not isinstance(value, np.ndarray):
            continue
        limits = {key: getattr(bound, key) for key in ("rtol", "atol", "outliers", "relative_rms")}
        outputs.append({"name": text_of(name), "logits": of_logits, **limits})
        arrays[f"output_{position}"] = _plain(value)
        if value.dtype in RAW_BY_DTYPE:
            patterns = np.arange(256**value.itemsize, dtype=f"u{value.itemsize}")
            arrays[f"codes_{position}"] = widened(patterns.view(value.dtype))
    np.savez_compressed(path, **arrays)
    return {"inputs": inputs, "outputs": outputs}


def _plain(value: Any) -> Any:
    if value.dtype.kind == "O":
        return value.astype(str)
    is_numpy = onnx.helper.np_dtype_to_tensor_dtype(value.dtype) < onnx.TensorProto.BFLOAT16
    return value if is_numpy else widened(value)


def write_whole(folder: Path, job: Explain, context: Context) -> None:
    check = failure_to_explain(job.result)
    if check and check.usage:
        _write_trial(folder, job, check, context)
        return
    model, settings = job.model, replace(job.settings, usage=())
    if not model.is_ir:
        subject = Subject(job, context)
        as_ir = settings.frontend == "ir" and job.result.failed and failure_to_explain(job.result) is None
        cutouts = _whole(job, subject, settings.max_drift if as_ir else None)
        write_reproducer(folder, cutouts[0], subject.path)
        write_script(folder, cutouts, settings, as_ir=as_ir, timed=not job.result.failed)
        return
    version = version_of(model, settings, Hooks(), context)
    if check and model.data.present:
        cutouts = _whole(job, Subject(job, context), None)
    elif version.source:
        cutouts = _whole(job, Subject(replace(job, model=version.source.model), context), settings.max_drift)
    else:
        cutouts = _as_answered_by(dataclasses.replace(version, openvino=job.good_openvino))
    write_script(folder, cutouts, settings, _copy_ir(folder, model), timed=not job.result.failed)


def _copy_ir(folder: Path, model: Model) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    for path in filter(Path.exists, map(Path, (model.path, *model.weights))):
        shutil.copyfile(path, folder / f"model{path.suffix.lower()}")
    return "model.xml"


def _write_trial(folder: Path, job: Explain, check: OutputCheck, context: Context) -> None:
    """The calls of a way of running, with the model's own plain answers as what is expected."""
    assert check.usage
    settings = replace(job.settings, usage=(check.usage,), frontend="convert")
    test = ModelTest(Check(replace(job.model, original=None), settings), context)
    test.run()
    trial = test.deployed.trials.get(check.data_set) if test.deployed else None
    if trial is None:
        return
    version = version_of(job.model, settings, Hooks(), context)
    model = version.file.proto if version.ir else onnx.load(version.path, format="protobuf", load_external_data=False)
    limits = {c.output: c.bound.relative_rms for c in job.result.checks if c.data_set == check.data_set and c.bound}
    cutouts = []
    for inputs, outputs in zip(trial.calls, trial.expected, strict=True):
        trace = ReferenceTrace(values={p.name: value for p, value in zip(fed_inputs(model.graph), inputs, strict=True)})
        for port, name, value in zip(model.graph.output, version.output_names, outputs, strict=True):
            if limit := limits.get(label_of(name)):
                trace.values[port.name], trace.bounds[port.name] = value, _by_drift(value, limit)
        cutouts.append(Cutout(model, trace))
    if not version.ir:
        write_reproducer(folder, Cutout(model, ReferenceTrace()), version.path)
    if check.usage == "defaults":
        settings = replace(settings, properties=settings.properties | DEFAULTS)
    write_script(folder, cutouts, settings, _copy_ir(folder, job.model) if version.ir else "model.onnx", trial=trial)


def _as_answered_by(ir: Version) -> list[Cutout]:
    """No reference runs it, so the release without the fault gives the expected values."""
    session, sets = ir.compiled(), SharedSets(ir, ir)
    sets.add_test_data()
    if not sets.sets:
        sets.add_generated(session)
    allowed = ir.settings.max_drift or grade_of(session.precision, ir.computed_types).rtol
    names = [port.name for port in (*ir.graph.input, *ir.graph.output)]
    traces = []
    for shared in sets.sets:
        values = dict(zip(names, (*shared.old, *session.run(shared.old)), strict=True))
        bounds: Bounds = {name: _by_drift(value, allowed) for name, value in values.items()}
        traces.append(ReferenceTrace(values=values, bounds=bounds))
    return [Cutout(ir.file.proto, trace) for trace in traces or [ReferenceTrace()]]


def _by_drift(value: Any, max_drift: float) -> Bound:
    return Bound(0.0, 0.0, "max-drift", outliers=value.size, relative_rms=max_drift)


def _whole(job: Explain, subject: Subject, max_drift: float | None) -> list[Cutout]:
    check = failure_to_explain(job.result)
    if check and (check.only_reused or check.fault == "shape"):
        sets = subject.sets + subject.sets[:1]
    elif max_drift is not None:
        sets = subject.sets
    else:
        sets = [subject.failing_set] if subject.failing_set else []
    traces = [_expectation(given, subject, max_drift) for given in sets] or [ReferenceTrace()]
    return [Cutout(subject.model, trace) for trace in traces]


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
            trace.bounds[port.name] = _by_drift(value, max_drift)
        elif bound := comparison.bound_for(name, value):
            trace.bounds[port.name] = bound
    return trace
