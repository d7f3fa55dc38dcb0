"""What the comment and the console say, and in which order. They only render it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from ovaction.records.runs import Judged, Run, Weakening
from ovaction.records.terms import Record
from ovaction.reports.causes import FEW_MODELS, grouped, overview
from ovaction.reports.commands import Acceptance, Block, acceptance, explain_command, explain_purpose
from ovaction.reports.evidence import Detail, advice, evidence_of, target
from ovaction.reports.facts import namer, not_checked
from ovaction.reports.headlines import LABELS, Tone, blamed, cause_in_brief, headline_of, severity, unchecked
from ovaction.reports.outline import noteworthy
from ovaction.text import first_few

MAX_NAMES = 4  # of more on one line, only the first is given


class Item(Record, frozen=True):
    """An entry in one line. Any part may be missing, and any may hold a user's words."""

    text: str = ""
    label: str = ""
    names: tuple[str, ...] = ()
    tone: Tone = "idle"

    def named(self, quote: Callable[[str], str] = str) -> str:
        return first_few(self.names, MAX_NAMES if len(self.names) <= MAX_NAMES else 1, quote)


@dataclass(frozen=True)
class Section:
    """An entry is put into words only if it is shown, which few of a large zoo's are."""

    title: str  # in our own words
    entries: Sequence[Any]
    item: Callable[[Any], Item] = lambda item: item
    details: Callable[[Any], Sequence[Detail]] | None = None  # in place of an item's text, given room
    in_view: int = 0  # how many entries the comment shows unfolded
    on_console: bool = True

    @property
    def heading(self) -> str:
        return f"{self.title} ({len(self.entries):,})"


@dataclass(frozen=True)
class Contents:
    answer: list[Section]  # in view, with no headings
    remarks: list[str]  # in view: what wasn't checked, and what to do
    evidence: Section
    acceptance: Acceptance | None
    background: list[Section]


WEAKENED = "Weakened checks"


def contents_of(run: Run) -> Contents:
    name = namer(run)
    models = worst_first(filter(noteworthy, run.models))
    shown, folded = one_for_each_model(models)
    stopped = _by_line([model for model in shown if blamed(model)], name)
    passing = [model for model in shown if not blamed(model)]
    also = [model for model in folded if blamed(model)]
    warnings = [warning for warning in run.warnings if warning not in run.alerts]
    answer = [
        Section("Important warnings", [Item(alert, tone="warn") for alert in run.alerts], in_view=10),
        Section("Models that close the gate", list(stopped), in_view=FEW_MODELS),
        Section(WEAKENED, [*_weakenings(run.weakened), *_removals(run)], in_view=10),
        Section("Other models", list(_by_line(passing, name)), in_view=5),
        Section("Warnings", [Item(warning, tone="warn") for warning in warnings], in_view=3),
    ]
    failures = [model for model in models if blamed(model) and model.failed]
    where_they_stop = overview(grouped(failures)) if len(failures) > FEW_MODELS else ""
    other_parts = f"Other parts changed too: {first_few(list(map(name, also)), MAX_NAMES)}." if also else ""
    remarks = [where_they_stop, other_parts, not_checked(run), " ".join(_advice(models))]
    # An example of each cause comes before a second of any.
    examples = [model for turn in zip_longest(*stopped.values()) for model in turn if model]

    def details(model: Judged) -> list[Detail]:
        command = explain_command(run, model) if blamed(model) else ""
        search: list[Detail] = [explain_purpose(model), Block("sh", command)] if command else []
        # Among many failures, a model's own headline isn't shown.
        return evidence_of(model, said="" if model.failed else headline_of(model).text) + search

    explained = [*examples, *also, *(model for model in passing if not model.unchanged and details(model))]
    return Contents(
        answer=[section for section in answer if section.entries],
        remarks=[remark for remark in remarks if remark],
        evidence=Section("Evidence", explained, lambda model: _item(model, name), details),
        acceptance=acceptance(run, models),
        background=[section for section in _background(run, name, folded) if section.entries],
    )


def worst_first(models: Iterable[Judged]) -> list[Judged]:
    return sorted(models, key=severity)


def one_for_each_model(models: Sequence[Judged]) -> tuple[list[Judged], list[Judged]]:
    """Those that get a line, and the other parts of an encoder-decoder. News of a part's own test keeps its line."""
    groups: defaultdict[object, list[Judged]] = defaultdict(list)
    for model in (model for model in models if model.parts):
        groups[model.parts.get("decoder") or model.parts["encoder"], model.device, model.precision].append(model)

    def rank(model: Judged) -> tuple[bool, bool, bool]:
        is_decoded = bool(model.quality or model.decoding or (model.change and model.change.difference))
        return not blamed(model), not is_decoded, model.parts.get("decoder") != model.id

    lesser = (part for parts in groups.values() for part in sorted(parts, key=rank)[1:])
    folded = {id(part): part for part in lesser if part.verdict in ("ok", "changed") or _fails_as_before(part)}
    return [model for model in models if id(model) not in folded], list(folded.values())


def _fails_as_before(model: Judged) -> bool:
    return model.verdict == "known" and not (model.closes_gate or model.xfail)


def _item(model: Judged, name: Callable[[Judged], str]) -> Item:
    headline = headline_of(model)
    return Item(headline.text, headline.label, (name(model),), headline.tone)


def _by_line(models: Sequence[Judged], name: Callable[[Judged], str]) -> dict[Item, list[Judged]]:
    """Each of a few models that close the gate has its own line. Others share one where the same is said of them."""
    are_many = len(models) > FEW_MODELS
    sharing: defaultdict[Item, list[Judged]] = defaultdict(list)
    for model in models:
        line = _item(model, name)
        if are_many or not blamed(model):
            by_cause = are_many and model.failed and model.verdict != "changed"
            line = replace(line, names=(), text=_shared_cause(model) if by_cause else line.text)
        sharing[line].append(model)
    lines = sorted(sharing, key=lambda line: (LABELS.index(line.label), -len(sharing[line])))
    return {replace(line, names=tuple(map(name, sharing[line]))): sharing[line] for line in lines}


def _shared_cause(model: Judged) -> str:
    node = model.diagnosis and model.diagnosis.op_type
    return cause_in_brief(model) + (f"; it diverges at {node}." if node else ".")


def _advice(models: Sequence[Judged]) -> list[str]:
    return [sentence for sentence in dict.fromkeys(map(advice, models)) if sentence]


def _weakenings(weakened: Sequence[Weakening]) -> Iterator[Item]:
    """One item for all that is weakened in one way: a looser top-level tolerance reaches every model."""
    subjects: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in weakened:
        subjects[entry.kind, entry.detail].append(entry.subject)
    # The rarest kinds come first, so that a flood of one kind can't push another out of a list that is cut.
    kinds = Counter(kind for kind, _ in subjects)
    for kind, detail in sorted(subjects, key=lambda way: (kinds[way[0]], way)):
        yield Item(detail, kind[:1].upper() + kind[1:], tuple(subjects[kind, detail]), "warn")


def _removals(run: Run) -> Iterator[Item]:
    """Those that aren't listed as a weakened check already."""
    listed = {entry.subject for entry in run.weakened if entry.kind == "removed model"}
    by_target: defaultdict[str, list[str]] = defaultdict(list)
    for entry in run.removed:
        if entry.id not in listed:
            by_target[target(entry.device, entry.precision)].append(entry.id)
    for where, ids in by_target.items():
        yield Item(f"no longer tested {where}.", "Removed", tuple(ids), "warn")


def _background(run: Run, name: Callable[[Judged], str], folded: Sequence[Judged]) -> list[Section]:
    def saying(say: Callable[[Judged], str]) -> Callable[[Judged], Item]:
        return lambda model: Item(say(model), names=(name(model),))

    def in_full(model: Judged) -> list[Detail]:
        return evidence_of(model, in_full=True)

    quiet = [model for model in run.models if not model.unchanged and not noteworthy(model)]
    quiet += [model for model in folded if not blamed(model)]
    known = [model for model in quiet if model.verdict == "known"]
    causes = [Item(item.text, names=item.names) for item in _by_line(known, name)]
    early = [model for model in quiet if unchecked(model) and run.mode == "run"]
    warned = [model for model in quiet if model.warnings]
    generated = [model for model in quiet if model.generated and model.status == "passed" and not unchecked(model)]
    skipped = [model for model in quiet if model.status == "skipped"]
    plain = saying(lambda model: headline_of(model).text)
    return [
        Section("Not finished", run.unfinished_ids, lambda model_id: Item(names=(model_id,))),
        Section("Notes", run.notes, Item),
        Section("Known failures, by cause", causes),
        Section("Known failures with a note", [model for model in known if model.note], saying(lambda m: m.note)),
        Section("No value checked", early, plain, evidence_of),
        Section("Models with warnings", warned, saying(lambda model: " ".join(model.warnings))),
        Section("Passed on generated inputs", generated, plain, in_full, on_console=False),
        Section("Skipped", skipped, plain, on_console=False),
    ]
