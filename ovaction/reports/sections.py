"""The sections of a run's reports, composed once. The console, Markdown and HTML only render them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

from ovaction.records.runs import Judged, Removed, Run, Weakening
from ovaction.records.terms import Record
from ovaction.reports import evidence
from ovaction.reports.change_table import ChangeTable, change_table, changed_models
from ovaction.reports.changes import change_lines, concerns_in_words
from ovaction.reports.commands import Acceptance, Block, acceptance, explain_command
from ovaction.reports.evidence import Detail, blamed, unchecked
from ovaction.reports.facts import namer
from ovaction.reports.headlines import changed_under_xfail
from ovaction.text import first_few

MAX_NAMES = 10
IN_FULL = ("regressed", "failing", "uncovered")  # the homes that give a result's warnings themselves

Tone = Literal["bad", "warn", "fixed", "known", "good", "idle"]


class Level(IntEnum):
    """How much a section matters. Each report draws its own line."""

    ALERT = -1  # it puts the answer in doubt
    CHANGES = 0
    GATE = 1  # why the gate is closed, or what a reviewer must see before merging
    NEWS = 2
    BACKGROUND = 3  # folded in Markdown
    DETAIL = 4  # not on the console
    PAGE = 5  # only in report.html


class Item(Record, frozen=True):
    """An entry in one line: "Kind for names: text". Any part may be missing, and any may hold a user's words."""

    text: str = ""
    names: tuple[str, ...] = ()
    kind: str = ""

    def in_words(self, quote_name: Callable[[str], str] = str, quote_text: Callable[[str], str] = str) -> str:
        subject = " for ".join(filter(None, [quote_text(self.kind), first_few(self.names, MAX_NAMES, quote_name)]))
        return ": ".join(filter(None, [subject, quote_text(self.text)]))


@dataclass(frozen=True)
class Section:
    """An entry is put into words only if it is shown, which few of a large zoo's are."""

    title: str  # in our own words
    tone: Tone
    level: Level
    entries: Sequence[Any]
    item: Callable[[Any], Item]
    details: Callable[[Any], Sequence[Detail]] | None = None  # in place of an item's text, given room
    # "run" isn't about results, and "unfinished" holds ids. Each result has one "home", and may be in an "aside" too.
    role: Literal["run", "unfinished", "home", "aside"] = "home"
    by_cause: bool = False
    table: ChangeTable | None = None  # a row for each entry
    acceptance: Acceptance | None = None

    @property
    def heading(self) -> str:
        return f"{self.title} ({len(self.entries):,})"


def compose(run: Run) -> list[Section]:
    """The sections that have entries, the gravest first."""
    sections = [*_about_the_run(run), _changes(run), *_about_results(run)]
    filled = [section for section in sections if section.entries]
    return sorted(filled, key=lambda section: (section.level, section.tone != "bad"))


def _about_the_run(run: Run) -> list[Section]:
    def removal(entry: Removed) -> Item:
        return Item(evidence.target(entry.device, entry.precision), (entry.id,))

    def named(model_id: str) -> Item:
        return Item(names=(model_id,))

    removed = "Removed models" if run.against else "Removed since the baseline"
    warnings = [warning for warning in run.warnings if warning not in run.alerts]
    return [
        Section("Important warnings", "warn", Level.ALERT, run.alerts, Item, role="run"),
        Section("Weakened checks", "warn", Level.GATE, _weakenings(run.weakened), lambda item: item, role="run"),
        Section("Not finished", "warn", Level.NEWS, run.unfinished_ids, named, role="unfinished"),
        Section(removed, "warn", Level.NEWS, run.removed, removal, role="run"),
        Section("Warnings", "warn", Level.NEWS, warnings, Item, role="run"),
        Section("Notes", "idle", Level.NEWS, run.notes, Item, role="run"),
    ]


def _weakenings(weakened: Sequence[Weakening]) -> list[Item]:
    """One item for all that is weakened in one way: a looser top-level tolerance reaches every model."""
    subjects: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in weakened:
        subjects[entry.kind, entry.detail].append(entry.subject)
    # The rarest kinds come first, so that a flood of one kind can't push another out of a list that is cut.
    kinds = Counter(kind for kind, _ in subjects)
    ways = sorted(subjects, key=lambda way: (kinds[way[0]], way))
    return [Item(detail, tuple(subjects[kind, detail]), kind[:1].upper() + kind[1:]) for kind, detail in ways]


def _changes(run: Run) -> Section:
    name = namer(run)
    models = changed_models(run.models)

    def item(model: Judged) -> Item:
        return Item(concerns_in_words(model), (name(model),))

    def details(model: Judged) -> list[str]:
        lines = change_lines(model)
        # A model with any other verdict has its own section, which gives the rest.
        if model.verdict == "changed":
            if model.failed or unchecked(model):
                lines.append(f"Its own test: {evidence.reason_code(model)}. {evidence.message(model)}")
            lines.append(model.note)
        return [line for line in lines if line]

    tone: Tone = "bad" if any(map(blamed, models)) else "idle"
    table = change_table(models)
    return Section(
        "Changed models",
        tone,
        Level.CHANGES,
        models,
        item,
        details,
        "aside",
        table=table,
        acceptance=acceptance(run, models),
    )


def _about_results(run: Run) -> list[Section]:
    name = namer(run)
    homes: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        homes[_home_of(model)].append(model)

    def saying(say: Callable[[Judged], str]) -> Callable[[Judged], Item]:
        return lambda model: Item(say(model), (name(model),))

    def details(model: Judged) -> list[Detail]:
        command = explain_command(run, model)
        advice: list[Detail] = ["To find the node at fault:", Block("sh", command)] if command else []
        return evidence.detail_lines(model) + advice

    def faults(title: str, home: str) -> Section:
        return Section(title, "bad", Level.GATE, homes[home], saying(_where), details, by_cause=True)

    standing = saying(evidence.standing)
    message = saying(lambda model: evidence.message(model) or evidence.standing(model))
    if run.mode == "validate":
        early = Section("Valid", "good", Level.PAGE, homes["unchecked"], message)
    else:
        early = Section(
            "No value checked", "warn", Level.BACKGROUND, homes["unchecked"], message, details, by_cause=True
        )
    # Beside the changed models, their own bounds would be half the comment.
    inputs = evidence.generated_inputs if run.against else details
    shifted = [model for model in homes["known"] if changed_under_xfail(model)]
    noted = [model for model in homes["known"] if model.note and model.xfail is None]
    passing_noted = [model for model in run.models if model.verdict == "ok" and model.note and not model.unchanged]
    accepted = [model for model in run.models if model.change and model.change.accepted]
    moved = [model for model in run.models if model.moved_from]
    warned = [model for model in run.models if model.warnings and _home_of(model) not in IN_FULL]
    generated = [model for model in run.models if model.generated and model.status == "passed" and not unchecked(model)]
    return [
        faults("Regressed", "regressed"),
        Section("Changed and not accepted", "bad", Level.PAGE, homes["changed"], standing),
        faults("Failing", "failing"),
        faults("Known failures with no xfail", "uncovered"),
        Section("Accepted changes", "fixed", Level.GATE, accepted, saying(_accepted_for), role="aside"),
        Section("Accepted changes", "fixed", Level.PAGE, homes["accepted"], standing),
        Section("Fixed", "fixed", Level.NEWS, homes["fixed"], standing),
        Section("Flaky", "warn", Level.NEWS, homes["flaky"], message),
        Section("Known failures that changed", "warn", Level.NEWS, shifted, saying(_now), role="aside"),
        Section("Passes with a note", "idle", Level.NEWS, passing_noted, standing, role="aside"),
        Section("Moved", "idle", Level.NEWS, moved, saying(lambda model: f'from "{model.moved_from}"'), role="aside"),
        Section("Known failures with a note", "known", Level.BACKGROUND, noted, saying(_now), role="aside"),
        Section("Known failures", "known", Level.BACKGROUND, homes["known"], standing, by_cause=True),
        early,
        Section("Models with warnings", "warn", Level.BACKGROUND, warned, saying(_warnings), role="aside"),
        Section("Passed on generated inputs", "good", Level.DETAIL, generated, message, inputs, "aside"),
        Section("Values match", "good", Level.PAGE, homes["ok"], message),
        Section("Skipped", "idle", Level.DETAIL, homes["skipped"], message),
        Section("Unchanged", "idle", Level.PAGE, homes["unchanged"], message),
    ]


def _home_of(model: Judged) -> str:
    if model.verdict == "known" and model.closes_gate:
        return "uncovered"
    if model.verdict != "ok":
        return model.verdict
    if model.status == "skipped":
        return "unchanged" if model.unchanged else "skipped"
    if model.change and model.change.accepted:
        return "accepted"
    return "unchecked" if unchecked(model) else "ok"


def _where(model: Judged) -> str:
    node = evidence.diverging_node(model)
    return f"diverges at {node}" if node else ""


def _accepted_for(model: Judged) -> str:
    reason = model.change.reason if model.change else None
    concerns = concerns_in_words(model)
    return f"{concerns}. Reason: {reason}" if concerns else f"Reason: {reason}"


def _now(model: Judged) -> str:
    return f"{evidence.reason_code(model)}. {model.note}"


def _warnings(model: Judged) -> str:
    return " ".join(model.warnings)
