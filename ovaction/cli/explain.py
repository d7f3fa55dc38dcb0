"""`ovaction explain`: looks for the node at fault, or for the layers that quantization damaged."""

import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ovaction.cli.mend import mend, source_and_copy
from ovaction.cli.one_model import one_model
from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import Plan
from ovaction.config.rules import rule_text
from ovaction.errors import ConfigError, NoVerdictError
from ovaction.files import write_atomically
from ovaction.protocol import Explain, Explained
from ovaction.records.results import Diagnosis, Result
from ovaction.run.publishing import require_writable
from ovaction.run.resources import RunResources
from ovaction.run.testing import Tested, Tester
from ovaction.text import log_safe, one_line

# The search runs parts of the model a few dozen times.
_TIMEOUTS = 30


def explain_command(options: Options, against: str | None, budget: float) -> int:
    """Exits with 0 once explain.json is written, whatever it says."""
    out = options.out or DEFAULT_OUT
    require_writable(out)
    if not budget >= 0:
        raise ConfigError(f"--explain-budget is {budget:g}. Give the seconds that the search may take.")
    with RunResources(options) as resources:
        diagnosis: Diagnosis
        if against is not None:
            diagnosis, lines = mend(resources, *source_and_copy(resources, against), out, budget)
        else:
            diagnosis, lines = _explain_one(resources, out, budget)
    write_atomically(out / "explain.json", msgspec.json.format(msgspec.json.encode(diagnosis)) + b"\n")
    hints = (f"Hint: {hint}" for hint in diagnosis.hints)
    print(log_safe("\n".join([diagnosis.message, *hints, *lines, f"Wrote {out / 'explain.json'}."])))
    return 0


def _explain_one(resources: RunResources, out: Path, budget: float) -> tuple[Diagnosis, list[str]]:
    """Gives the diagnosis, and lines on what else it wrote."""
    repro, fresh = out / "repro", out / ".repro"
    if repro.exists() and not (repro / "case.json").is_file():
        raise ConfigError(f"{repro} is not an earlier reproducer, so it won't be replaced. Name another --out.")
    plan = replace(one_model(resources), skip=None)
    result = _result_of(plan, resources)
    print(log_safe(f"{one_line(plan.model.id)}: {result.status} at {result.stage}. {result.message}"), flush=True)
    if result.rule:
        print(log_safe(rule_text(plan.model.id, result.rule)), flush=True)
    shutil.rmtree(fresh, ignore_errors=True)
    diagnosis = diagnose(resources, Explain(plan.model, plan.settings, result, str(fresh.absolute())))
    shutil.rmtree(repro, ignore_errors=True)
    if (fresh / "repro.py").exists():
        fresh.rename(repro)
        return diagnosis, [f"To reproduce it: python {repro / 'repro.py'}"]
    if not (plan.model.original and any(check.origin == "source" and not check.passed for check in result.checks)):
        return diagnosis, []
    mending, lines = mend(resources, replace(plan, model=plan.model.original), plan, out, budget)
    if mending.kind == "quantization":
        return mending, lines
    return replace(diagnosis, message=f"{diagnosis.message} {mending.message}"), []


def _result_of(plan: Plan, resources: RunResources) -> Result:
    tested: list[Tested] = []
    resources.prepare([plan])
    Tester(resources, tested.append).test([plan])
    return tested[0].result


def diagnose(resources: RunResources, job: Explain) -> Diagnosis:
    if job.result.failed and (job.result.stage == "validate" or job.result.reason == "bad-test-data"):
        return Diagnosis("The fault is in the files, not in a node.", kind="data")
    ending = resources.pool.call(job, job.settings.timeout * _TIMEOUTS)
    if not isinstance(ending.answer, Explained):
        said = ending.death and ending.death.message
        raise NoVerdictError(f"The search for the node gave out; try --reference onnx. {said}")
    return ending.answer.diagnosis
