"""`ovaction explain`: runs one model, and looks for the node at fault."""

import shutil
from pathlib import Path

import msgspec

from ovaction.config.options import DEFAULT_OUT, Options
from ovaction.config.plan import Plan
from ovaction.errors import ConfigError, NoVerdictError, SourceError
from ovaction.files import write_atomically
from ovaction.protocol.explaining import Explain, Explained
from ovaction.records.diagnosis import Diagnosis
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.examiner import Examiner
from ovaction.run.pipeline import gather
from ovaction.run.publishing import require_writable
from ovaction.run.resources import RunResources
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
        plan, *others = gather(resources, Progress()).plans
        if others:
            raise SourceError(
                f"explain takes one model, not {len(others) + 1}. Name its file, or pick it with --include."
            )
        plan = msgspec.structs.replace(plan, skip=None)
        resources.prepare([plan])
        examiner = Examiner(resources, {}, Progress())
        examiner.examine([plan])
        result = examiner.judged[plan.model.id]
        print(log_safe(f"{one_line(result.id)}: {result.status} at {result.stage}. {result.message}"), flush=True)
        fresh = out / ".repro"
        shutil.rmtree(fresh, ignore_errors=True)
        diagnosis = _diagnose(resources, plan, result, fresh.absolute())
    shutil.rmtree(repro, ignore_errors=True)
    lines = [diagnosis.message, *(f"Hint: {hint}" for hint in diagnosis.hints), f"Wrote {out / 'explain.json'}."]
    if (fresh / "repro.py").exists():
        fresh.rename(repro)
        lines.append(f"To reproduce it: python {repro / 'repro.py'}")
    write_atomically(out / "explain.json", msgspec.json.format(msgspec.json.encode(diagnosis)) + b"\n")
    print(log_safe("\n".join(lines)))
    return 0


def _diagnose(resources: RunResources, plan: Plan, result: Result, repro: Path) -> Diagnosis:
    if not result.failed:
        return Diagnosis("Nothing diverges." if result.stage == "compare" else "No value was compared.", kind="none")
    if result.stage == "validate" or result.reason == "bad-test-data":
        return Diagnosis("The fault is in the files, not in a node.", kind="data")
    ending = resources.pool.call(
        Explain(plan.model, plan.settings, result, str(repro)), plan.settings.timeout * _TIMEOUTS
    )
    if not isinstance(ending.answer, Explained):
        raise NoVerdictError(
            f"The search for the node gave out ({ending.death and ending.death.reason}). Try --reference onnx."
        )
    return ending.answer.diagnosis
