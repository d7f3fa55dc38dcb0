"""Finished runs and baselines, made without running anything."""

from ovaction.gate.baseline import baseline_from, encode_baseline
from ovaction.gate.judge import conclude
from ovaction.records.runs import Environment, Judged, Run


def passed(name, **more):
    return Judged("passed", "compare", id=name, device="CPU", precision="f32", verdict="ok", **more)


def regressed(name, message="The output differs."):
    place = {"id": name, "device": "CPU", "precision": "f32"}
    return Judged("failed", "compare", "mismatch", message, message, verdict="regressed", closes_gate=True, **place)


def run_of(*models, complete=True, **more):
    more |= {"environment": Environment("1.0.0", "cpu"), "command": ("ovaction", "run", "models")}
    return Run(conclusion=conclude(models, complete), complete=complete, models=models, **more)


def baseline_of(*models):
    return encode_baseline(baseline_from(run_of(*models)))


GREEN = run_of(passed("a/model.onnx"))
RED = run_of(regressed("a/model.onnx"))
