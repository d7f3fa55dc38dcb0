"""`ovaction explain`: runs one model, and looks for the node at fault."""

import shutil

import msgspec

from ovaction.cli.one_model import one_model
from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import Plan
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


def explain_command(options: Options) -> int:
    """Exits with 0 once explain.json is written, whatever it says."""
    out = options.out or DEFAULT_OUT
    require_writable(out)
    repro = out / "repro"
    if repro.exists() and not (repro / "case.json").is_file():
        raise ConfigError(f"{repro} is not an earlier reproducer, so it won't be replaced. Name another --out.")
    with RunResources(options) as resources:
        plan = msgspec.structs.replace(one_model(resources), skip=None)
        result = _result_of(plan, resources)
        print(log_safe(f"{one_line(plan.model.id)}: {result.status} at {result.stage}. {result.message}"), flush=True)
        fresh = out / ".repro"
        shutil.rmtree(fresh, ignore_errors=True)
        diagnosis = diagnose(resources, Explain(plan.model, plan.settings, result, str(fresh.absolute())))
    shutil.rmtree(repro, ignore_errors=True)
    lines = [diagnosis.message, *(f"Hint: {hint}" for hint in diagnosis.hints), f"Wrote {out / 'explain.json'}."]
    if (fresh / "repro.py").exists():
        fresh.rename(repro)
        lines.append(f"To reproduce it: python {repro / 'repro.py'}")
    write_atomically(out / "explain.json", msgspec.json.format(msgspec.json.encode(diagnosis)) + b"\n")
    print(log_safe("\n".join(lines)))
    return 0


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
