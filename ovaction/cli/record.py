"""`ovaction record`: gives test data to the models that have none."""

import os

from ovaction.config.options import Options
from ovaction.config.plan import Plan
from ovaction.config.tuning import with_match
from ovaction.errors import ConfigError, SourceError
from ovaction.models import Model
from ovaction.pool.scheduler import Attempt, Task
from ovaction.protocol.checking import Checked, RecordData
from ovaction.records.results import Result
from ovaction.reports.progress import Progress
from ovaction.run.pipeline import gather
from ovaction.run.resources import RunResources
from ovaction.text import counted, log_safe, one_line
from ovaction.zoo.layout import own_data_folder


def record_command(options: Options, overwrite: bool) -> int:
    """Exits with 1 if a model that should have got data didn't."""
    if options.config.reference == "none":
        raise ConfigError("record takes the expected outputs from the reference. Use --reference onnxruntime or onnx.")
    outcomes: list[Result] = []
    with RunResources(options) as resources:
        plans = [plan for plan in gather(resources, Progress()).plans if not plan.skip]
        if any(plan.model.downloaded for plan in plans):
            raise SourceError(
                "record writes beside the model, so it needs a folder. Download or unpack the source first."
            )
        wanted = [plan for plan in plans if overwrite or not plan.model.data.present]
        resources.pool.run(_record(plan, outcomes) for plan in wanted)
    recorded = sum(not outcome.failed for outcome in outcomes)
    kept = len(plans) - len(wanted)
    had_data = f" {kept} already had test data, which --overwrite would replace." if kept else ""
    print(f"Recorded {recorded} of {counted(len(wanted), 'model')}.{had_data}")
    return int(any(outcome.failed and outcome.reason != "nondeterministic" for outcome in outcomes))


def _record(plan: Plan, outcomes: list[Result]) -> Task:
    model, folder = plan.model, _folder_for(plan.model)
    if (result := model.refusal) is None:
        own = tuple(file for file in model.data.files if file.startswith(folder + "/"))
        ending = yield Attempt(RecordData(model, plan.settings, folder, own), plan.settings.timeout)
        result = ending.answer.result if isinstance(ending.answer, Checked) else ending.death
    assert result
    outcomes.append(result)
    said = f"recorded in {one_line(os.path.relpath(folder))}"
    if result.failed:
        said = f"not recorded. {with_match(result.message, model.id)}"
    print(log_safe("\n  ".join([f"{one_line(model.id)}: {said}", *result.warnings])), flush=True)


def _folder_for(model: Model) -> str:
    """The model's own data folder, where writing beside it would touch what isn't this model's alone."""
    folder, name = os.path.split(model.path)
    own = os.path.join(folder, own_data_folder(name))
    foreign_json = not model.data.present and os.path.lexists(os.path.join(folder, "data.json"))
    return own if model.shares_folder or foreign_json or model.data.problem or os.path.lexists(own) else folder
