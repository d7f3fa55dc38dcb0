"""Finished runs and baselines, made without running anything."""

from ovaction.gate.baseline import baseline_from
from ovaction.gate.judge import conclude
from ovaction.github.comment import no_verdict_markdown
from ovaction.records.runs import Environment, Judged, Run
from ovaction.reports.markdown import render_markdown
from ovaction.stored import encode_baseline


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


def heading(run):
    """The first line of its comment, however that is worded."""
    return render_markdown(run, 65_000).partition("\n")[0]


NO_VERDICT = no_verdict_markdown("", None).partition("\n")[0]
GREEN = run_of(passed("a/model.onnx"))
RED = run_of(regressed("a/model.onnx"))
