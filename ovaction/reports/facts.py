"""What a run was made with, by label. The labels are our own words; the values can be a user's."""

from collections.abc import Callable

from ovaction.records.runs import Judged, Run, Selection
from ovaction.reports.evidence import precision_in_words, target
from ovaction.text import printable


def scope(run: Run) -> dict[str, str]:
    """What the answer is about, and so stands beside it: the other side, the filters, and the parts of a merge."""
    found = {"Against": run.against}
    if len(run.parts) < 2:
        return _filled(found | _filters(run.selection))
    for number, part in enumerate(run.parts, 1):
        filters = [f"{label.lower()} {patterns}" for label, patterns in _filters(part.selection).items() if patterns]
        subject = f"{', '.join(part.selection.sources)} {target(part.device, part.precision)}"
        found[f"Part {number}"] = "; ".join([subject.strip(), *filters])
    return _filled(found)


def facts(run: Run) -> dict[str, str]:
    environment = run.environment
    precisions = {precision_in_words(model) for model in run.models} or {run.precision or ""}
    ran = run.mode == "run"
    found = {
        "Backend": run.backend,
        "OpenVINO": environment.openvino,
        "OpenVINO build": environment.openvino_build,
        "Device": _devices(run) if ran else None,
        "Precision": ", ".join(sorted(precisions - {""})) if ran and not run.backend else None,
        "Baseline": run.baseline,
        "Fail on": run.fail_on,
        "Reference": environment.reference,
        "Sources": ", ".join(run.selection.sources),
        **scope(run),
        "Revisions": ", ".join(f"{source} at {revision}" for source, revision in run.revisions.items()),
        "CPU": environment.cpu,
        "ONNX": environment.onnx,
        "Python": environment.python,
        "ovaction": environment.ovaction,
        "Time": f"{run.seconds:,.1f} s",
    }
    return _filled(found)


def namer(run: Run) -> Callable[[Judged], str]:
    """Names a result by its id, and by as much more as tells it from the others."""
    several_devices = len({model.device for model in run.models}) > 1
    repeated = len({(model.id, model.device) for model in run.models}) < len(run.models)

    def name(model: Judged) -> str:
        device = f" on {model.device}" if several_devices else ""
        stands_out = repeated or model.precision != run.precision
        precision = f" at {model.precision}" if model.precision and stands_out else ""
        return model.id + device + precision

    return name


def _devices(run: Run) -> str:
    full_names = run.environment.devices
    devices = sorted({model.device for model in run.models} | full_names.keys())
    return ", ".join(f"{name} ({full_names[name]})" if full_names.get(name) else name for name in devices)


def _filters(selection: Selection) -> dict[str, str | None]:
    return {"Include": ", ".join(selection.include), "Exclude": ", ".join(selection.exclude)}


def _filled(found: dict[str, str | None]) -> dict[str, str]:
    return {label: printable(value) for label, value in found.items() if value}
