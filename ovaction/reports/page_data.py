"""What the script of `report.html` draws from: the run, and which section each result is in."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from ovaction.records.checks import HISTOGRAM_EDGES
from ovaction.records.runs import Coverage, Judged, Run
from ovaction.records.terms import Record
from ovaction.reports.causes import FEW_MODELS, by_stage, grouped, overview
from ovaction.reports.commands import acceptance, repeat_commands
from ovaction.reports.contents import WEAKENED, Item, contents_of, worst_first
from ovaction.reports.coverage import coverage_in_brief, operator_coverage, untested_operators
from ovaction.reports.diff import differs
from ovaction.reports.evidence import target
from ovaction.reports.facts import HELP, facts, remarks, tally
from ovaction.reports.headlines import blamed, headline_of, unchecked
from ovaction.reports.outline import noteworthy
from ovaction.reports.page_rows import Fields, Rows

MANY_ROWS = 200


class Home(Record, frozen=True):
    """A section of the page. Each result is in exactly one."""

    title: str
    tone: str
    rank: str  # "grave" and "news" are in view, "quiet" is folded where they are, and "hidden" shows only if asked for
    by_cause: bool = False


# The grave ones are those that the answer counts.
REGRESSED = Home("Regressed", "bad", "grave", by_cause=True)
FAILING = Home("Failing", "bad", "grave", by_cause=True)
UNCOVERED = Home("Known failures with no xfail", "bad", "grave", by_cause=True)
WORSE = Home("Worse", "bad", "grave")
CHANGED = Home("Changed", "bad", "grave")
NEWS = Home("Of note", "news", "news")
KNOWN = Home("Known failures", "known", "quiet", by_cause=True)
UNCHECKED = Home("No value checked", "warn", "quiet", by_cause=True)
MATCHING = Home("Values match", "good", "quiet")
VALID = Home("Valid", "good", "quiet")
SKIPPED = Home("Skipped", "idle", "quiet")
UNCHANGED = Home("Unchanged", "idle", "hidden")
HOMES = (REGRESSED, FAILING, UNCOVERED, WORSE, CHANGED, NEWS, KNOWN, UNCHECKED, MATCHING, VALID, SKIPPED, UNCHANGED)


def page_data(run: Run) -> Fields:
    rows = Rows(run)
    members: defaultdict[Home, list[Judged]] = defaultdict(list)
    for model in run.models:
        members[_home_of(model, run)].append(model)
    sections = [_section(home, members[home], rows) for home in HOMES if home in members]
    if run.unfinished_ids:
        line = ("warn", "No verdict", "the run was cancelled before it finished.")
        groups = [{"models": [{"id": model_id, "line": line} for model_id in run.unfinished_ids]}]
        sections.append({"home": Home("Not finished", "warn", "news"), "groups": groups})
    return {
        "sections": sections,
        "alerts": [Item(alert) for alert in run.alerts],
        "notices": _notices(run),
        "acceptance": None if run.diff else acceptance(run, run.models),
        "operators": list(rows.operators),
        "bounds": list(rows.bounds),
        "coverage": _coverage(run),
        "unsupported": run.coverage.unsupported,
        "untested": untested_operators(run),
        "help": HELP,
        "ran": run.mode == "run",
        "manyRows": MANY_ROWS,
        "edges": HISTOGRAM_EDGES,
        "tally": "" if run.diff else " ".join([tally(run), *remarks(run)]),
        "facts": {label: value for label, value in facts(run).items() if not (run.diff and label == "Fail on")},
        "commands": repeat_commands(run),
    }


def _home_of(model: Judged, run: Run) -> Home:
    if model.verdict == "changed":
        return WORSE if model.quality and model.quality.direction == "worse" else CHANGED
    if blamed(model):
        return {"regressed": REGRESSED, "known": UNCOVERED}.get(model.verdict, FAILING)
    if noteworthy(model) or (run.diff and differs(model)):
        return NEWS
    if model.verdict == "known":
        return KNOWN
    if model.status == "skipped":
        return UNCHANGED if model.unchanged else SKIPPED
    if unchecked(model):
        return VALID if run.mode == "validate" else UNCHECKED
    return MATCHING


def _section(home: Home, models: list[Judged], rows: Rows) -> Fields:
    if home.by_cause and len(models) > FEW_MODELS:
        causes = grouped(models)
        groups = [
            {"title": group.title, "code": group.code, "cause": group.cause, "models": list(map(rows.of, group.models))}
            for group in causes
        ]
        return {"home": home, "groups": groups, "stages": by_stage(causes) if overview(causes) else None}
    # All that close the gate are drawn, so very many are folded by their label.
    is_folded = home.rank == "grave" and len(models) > MANY_ROWS
    by_title: defaultdict[str, list[Fields]] = defaultdict(list)
    for model in worst_first(models) if home.rank in ("grave", "news") else models:
        by_title[headline_of(model).label if is_folded else ""].append(rows.of(model))
    return {"home": home, "groups": [{"title": title, "models": listed} for title, listed in by_title.items()]}


def _notices(run: Run) -> list[Fields]:
    if run.diff:
        weakened = [Item("only the old side has it.", names=(entry.id,)) for entry in run.removed]
    else:
        answer = {section.title: section.entries for section in contents_of(replace(run, models=())).answer}
        weakened = list(answer.get(WEAKENED, ()))
    warnings = [Item(warning) for warning in run.warnings if warning not in run.alerts]
    notices: list[Fields] = [
        {"title": "Removed" if run.diff else WEAKENED, "tone": "warn", "items": weakened},
        {"title": "Warnings", "tone": "warn", "items": warnings},
        {"title": "Notes", "tone": "idle", "items": [Item(note) for note in run.notes]},
    ]
    return [notice for notice in notices if notice["items"]]


def _coverage(run: Run) -> list[Fields]:
    """For each device and precision, if a model has several: the run's own counts only what holds on all of them."""
    if len({model.id for model in run.models}) == len(run.models):
        return [{"where": "", "brief": coverage_in_brief(run), **_operators(run.coverage, run.models)}]
    by_target: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        by_target[target(model.device, model.precision)].append(model)
    parts: list[Fields] = []
    for where, models in sorted(by_target.items()):
        coverage = operator_coverage(models, ())
        brief = coverage_in_brief(replace(run, models=tuple(models), coverage=coverage))
        parts.append({"where": where, "brief": brief, **_operators(coverage, models)})
    return parts


def _operators(coverage: Coverage, models: Sequence[Judged]) -> Fields:
    """By opset and in all. The totals aren't sums: one model may use an operator in two opsets."""
    in_any_opset = cache(lambda operator: replace(operator, opset=0))
    merged = [replace(model, operators=tuple(map(in_any_opset, model.operators))) for model in models]
    return {"operators": coverage.operators, "totals": operator_coverage(merged, ()).operators}
