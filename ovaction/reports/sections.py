"""The sections of a run's reports, composed once. The console, Markdown and HTML only render them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

from ovaction.records.runs import Judged, Removed, Run, Weakening
from ovaction.records.terms import Record
from ovaction.reports import evidence, outline
from ovaction.reports.evidence import blamed, unchecked
from ovaction.text import first_few

MAX_NAMES = 10

Tone = Literal["bad", "warn", "fixed", "known", "good", "idle"]


class Level(IntEnum):
    """How much a section matters. Each report draws its own line."""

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
    details: Callable[[Any], list[str]] | None = None  # the lines that take the place of an item's text, given room
    # "run": not about results. "home": each result is in one such section. "aside": results that have another home.
    role: Literal["run", "home", "aside"] = "home"
    by_cause: bool = False

    @property
    def heading(self) -> str:
        return f"{self.title} ({len(self.entries):,})"


def compose(run: Run) -> list[Section]:
    """The sections that have entries, the gravest first."""
    sections = [*_about_the_run(run), *_about_results(run)]
    filled = [section for section in sections if section.entries]
    return sorted(filled, key=lambda section: (section.level, section.tone != "bad"))


def _about_the_run(run: Run) -> list[Section]:
    def removal(entry: Removed) -> Item:
        return Item(f"on {entry.device} at {entry.precision}", (entry.id,))

    return [
        Section("Weakened checks", "warn", Level.GATE, _weakenings(run.weakened), lambda item: item, role="run"),
        Section("Removed since the baseline", "warn", Level.NEWS, run.removed, removal, role="run"),
        Section("Warnings", "warn", Level.NEWS, run.warnings, Item, role="run"),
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


def _about_results(run: Run) -> list[Section]:
    name = outline.namer(run)
    homes: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        homes[_home_of(model)].append(model)

    def saying(say: Callable[[Judged], str]) -> Callable[[Judged], Item]:
        return lambda model: Item(say(model), (name(model),))

    def faults(title: str, home: str) -> Section:
        return Section(title, "bad", Level.GATE, homes[home], saying(_where), evidence.detail_lines, by_cause=True)

    standing = saying(evidence.standing)
    message = saying(lambda model: model.message or evidence.standing(model))
    if run.mode == "validate":
        early = Section("Valid", "good", Level.PAGE, homes["unchecked"], message)
    else:
        early = Section("No value checked", "warn", Level.BACKGROUND, homes["unchecked"], message, by_cause=True)
    shifted = [model for model in homes["known"] if model.note]
    warned = [model for model in run.models if model.warnings and not blamed(model)]
    generated = [model for model in run.models if model.generated and model.status == "passed" and not unchecked(model)]
    return [
        faults("Regressed", "regressed"),
        faults("Changed", "changed"),
        faults("Failing", "failing"),
        faults("Known failures with no xfail", "uncovered"),
        Section("Fixed", "fixed", Level.NEWS, homes["fixed"], standing),
        Section("Flaky", "warn", Level.NEWS, homes["flaky"], message),
        Section("Known failures that changed", "known", Level.BACKGROUND, shifted, saying(_now), role="aside"),
        Section("Known failures", "known", Level.BACKGROUND, homes["known"], standing, by_cause=True),
        early,
        Section("Models with warnings", "warn", Level.BACKGROUND, warned, saying(_warnings), role="aside"),
        Section("Passed on generated inputs", "good", Level.DETAIL, generated, message, evidence.detail_lines, "aside"),
        Section("Values match", "good", Level.PAGE, homes["ok"], message),
        Section("Skipped", "idle", Level.DETAIL, homes["skipped"], message),
    ]


def _home_of(model: Judged) -> str:
    if model.verdict == "known" and model.closes_gate:
        return "uncovered"
    if model.verdict != "ok":
        return model.verdict
    if model.status == "skipped":
        return "skipped"
    return "unchecked" if unchecked(model) else "ok"


def _where(model: Judged) -> str:
    node = evidence.diverging_node(model)
    return f"diverges at {node}" if node else ""


def _now(model: Judged) -> str:
    return f"{evidence.reason_code(model)}. {model.note}"


def _warnings(model: Judged) -> str:
    return " ".join(model.warnings)
