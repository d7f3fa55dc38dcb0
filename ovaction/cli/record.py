"""`ovaction record`: gives test data to the models that have none."""

import json
import os
from pathlib import Path

from ovaction.config.options import Options
from ovaction.config.plan import Plan
from ovaction.config.rules import rule_text
from ovaction.errors import ConfigError, SourceError
from ovaction.models import Model
from ovaction.pool.scheduler import Attempt, Task
from ovaction.protocol import Checked, RecordData
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.gathering import gather
from ovaction.run.resources import RunResources
from ovaction.sources.layout import is_own_data_folder, own_data_folder
from ovaction.text import counted, log_safe, one_line


def record_command(options: Options, overwrite: bool) -> int:
    """Exits with 1 if a model that should have got data didn't."""
    if options.config.reference == "none":
        raise ConfigError("record takes the expected outputs from the reference. Use --reference onnxruntime or onnx.")
    outcomes: list[Result] = []
    with RunResources(options) as resources:
        selected = [plan for plan in gather(resources, Progress()).plans if not plan.skip]
        plans = [plan for plan in selected if not plan.model.is_ir]
        if any(plan.model.downloaded for plan in plans):
            raise SourceError(
                "record writes beside the model, so it needs a folder. Download or unpack the source first."
            )
        wanted = [plan for plan in plans if overwrite or not plan.model.data.present]
        resources.pool.run(_record(plan, outcomes) for plan in wanted)
    recorded = sum(not outcome.failed for outcome in outcomes)
    kept = len(plans) - len(wanted)
    had_data = f" {kept} already had test data, whose outputs --overwrite would renew." if kept else ""
    irs = len(selected) - len(plans)
    left_out = f" No reference runs an IR, so {counted(irs, 'model')} got no data." if irs else ""
    print(f"Recorded {recorded} of {counted(len(wanted), 'model')}.{had_data}{left_out}")
    return int(any(outcome.failed and outcome.reason != "nondeterministic" for outcome in outcomes))


def _record(plan: Plan, outcomes: list[Result]) -> Task:
    model, folder = plan.model, _folder_for(plan)
    result = model.refusal or _unclear_data(model, folder)
    if result is None:
        ending = yield Attempt(RecordData(model, plan.settings, folder), plan.settings.timeout)
        result = ending.answer.result if isinstance(ending.answer, Checked) else ending.death
    assert result
    outcomes.append(result)
    said = f"recorded in {one_line(os.path.relpath(folder))} (sets: {result.message})"
    if result.failed:
        said = f"not recorded. {result.message}"
    if result.rule:
        said += f"\n{rule_text(model.id, result.rule)}"
    print(log_safe("\n  ".join([f"{one_line(model.id)}: {said}", *result.warnings])), flush=True)


def _unclear_data(model: Model, folder: str) -> Result | None:
    """Data that can't be understood may hold real inputs, so nothing is written among it."""
    if model.data.problem and os.path.isdir(folder) and os.listdir(folder):
        return Result("failed", "validate", "bad-test-data", model.data.problem)
    return None


def _folder_for(plan: Plan) -> str:
    """The model's own data folder, where writing beside it would touch what isn't this model's alone."""
    model = plan.model
    folder, name = os.path.split(model.path)
    for file in model.data.files:
        top = os.path.relpath(file, folder).partition("/")[0]
        if is_own_data_folder(top):
            return os.path.join(folder, top)
    own = os.path.join(folder, own_data_folder(name))
    is_taken = model.shares_folder or model.data.problem or _has_foreign_json(plan, folder)
    return own if is_taken or os.path.lexists(own) else folder


def _has_foreign_json(plan: Plan, folder: str) -> bool:
    """Whether a `data.json` lies there that a recording can't be added to."""
    path = Path(folder, "data.json")
    if not os.path.lexists(path) or plan.settings.problem:
        return False
    try:
        return not plan.model.data.present or not isinstance(json.loads(path.read_bytes()), dict)
    except (OSError, ValueError, RecursionError):
        return True
