"""The life of a pull request, told once for the Action in a plain process and in its image."""

from urllib.parse import unquote

from github.runs import baseline_of, passed, regressed
from sources.pairs import ABS, COS, NEG, change
from zoos import X, add_good, add_wrong, one_op, ovaction, write

from ovaction.reports.headlines import headline_of

INPUTS = {"models": "models", "baseline": "baseline.json"}
COMMAND = ["ovaction", "run", "models", "--baseline", "baseline.json"]
SIN = one_op("Sin").SerializeToString()
THREE = {"models/a.onnx": NEG, "models/b.onnx": ABS, "models/c.onnx": COS}


def change_one_of_three(job, more=None):
    """As actions/checkout leaves it by default: pointers, and no base commit."""
    change({name: job.github.store(content) for name, content in THREE.items()} | (more or {}), job.workspace)
    job.commit_base()
    change({"models/b.onnx": job.github.store(SIN), "models/README.md": "Retrained"}, job.workspace)


def start_zoo(job):
    """On the base, one model passes and one is a known failure."""
    add_good(job.workspace / "models/good")
    add_wrong(job.workspace / "models/old")
    write(job.workspace / "baseline.json", baseline_of(passed("good/model.onnx"), regressed("old/model.onnx")))
    job.commit_base()


def break_model(job):
    write(job.workspace / "models/good/model.onnx", one_op("Abs", X))


def red_then_edited_then_self_approved_then_fixed(job):
    github = job.github
    start_zoo(job)
    break_model(job)
    red = job.step(**INPUTS)
    assert (red.code, red.verdicts) == (1, {"good": "regressed", "old": "known"}), red.log
    assert red.outputs == {
        "conclusion": "failure",
        "passed": "0",
        "failed": "2",
        "regressed": "1",
        "changed": "0",
        "fixed": "0",
        "junit": "ovaction-report/junit.xml",
        "results": "ovaction-report/results.json",
        "report": "ovaction-report/report.html",
    }
    [annotation] = red.commands
    [regression] = (model for model in red.run.models if model.closes_gate)
    headline = headline_of(regression)
    assert annotation.startswith(f"::error file=models/good/model.onnx,title={headline.label}%3A good/model.onnx::")
    assert unquote(annotation.split("::")[2]).startswith(str(headline))
    assert red.summary.startswith(red.heading)
    assert github.bodies[0].startswith(red.heading)
    assert red.results["command"] == COMMAND

    assert job.step(**INPUTS).code == 1
    assert github.writes == ["POST", "PATCH"]

    accepted = (job.workspace / "baseline.json").read_bytes()
    assert ovaction(job.root, "baseline", job.workspace / "ovaction-report", "--to", "new.json").code == 0
    write(job.workspace / "baseline.json", (job.root / "new.json").read_bytes())
    stopped = job.step(**INPUTS)
    assert (stopped.code, stopped.verdicts["good"]) == (1, "regressed")
    assert [entry["kind"] for entry in stopped.results["weakened"]] == ["weaker baseline"]

    write(job.workspace / "baseline.json", accepted)
    add_good(job.workspace / "models/good")
    green = job.step(**INPUTS)
    assert (green.code, green.outputs["conclusion"], green.commands) == (0, "success", [])
    [comment] = github.bodies
    assert comment.startswith(green.heading)
