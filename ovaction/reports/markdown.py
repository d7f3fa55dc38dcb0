"""`summary.md`, the job summary and the comment. The run may be a fork's, so every string in it is quoted."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import quote

from ovaction.records.runs import Blocker, Judged, Run
from ovaction.reports import evidence, outline
from ovaction.reports.evidence import Group, first_few
from ovaction.reports.fitting import NOTICE_ROOM, Section, bullets, fit, fixed, frame, left_out, size, take
from ovaction.reports.quoting import cell, code, prose, shell_block
from ovaction.reports.sections import Sections, Weakened, weakenings
from ovaction.text import counted

T = TypeVar("T")
Say = Callable[[Judged], str]

ICONS = {"passed": "✅", "caution": "⚠️", "failed": "❌", "cancelled": "⏹️"}
UNFOLDED_ITEMS = 10
UNFOLDED_GROUPS = 8
MAX_DETAIL_LINES = 16
MAX_TARGETS = 16
MAX_BLOCKERS = 10
FOLD_ROOM = 70


def render_markdown(run: Run, limit: int, run_url: str | None = None) -> str:
    """At most `limit` bytes of UTF-8. `run_url` is where the full reports are."""
    lists, plain_name = Sections.of(run), outline.namer(run)

    def name(model: Judged) -> str:
        return code(plain_name(model))

    def named(say: Say) -> Say:
        return lambda model: f"{name(model)}: {prose(say(model))}".removesuffix(": ")

    def in_full(model: Judged) -> str:
        return name(model) + "".join(f"\n  - {line}" for line in _detail_lines(model))

    def with_node(model: Judged) -> str:
        node = evidence.diverging_node(model)
        return f"{name(model)}: diverges at {code(node)}" if node else name(model)

    first_line = f"### {ICONS[outline.mood(run)]} {outline.headline(run)}\n\n"
    sections = [
        fixed(first_line),
        *(_by_cause(title, models, in_full, with_node, weight=8) for title, models in lists.faults.items()),
        _list("⚠️ Weakened checks", weakenings(run), _weakening, weight=8),
        _list("Removed since the baseline", run.removed, lambda r: f"{code(r.id)} on {code(r.device)}, {r.precision}"),
        _list("Fixed", lists.fixed, named(evidence.standing), weight=2),
        _list("Flaky", lists.flaky, named(lambda model: model.message or evidence.standing(model))),
        Section(lambda room: _counts(run, room), weight=8),
        _list("Warnings", run.warnings, prose, weight=2),
        _list("Notes", run.notes, prose, weight=2),
        _list("Known failures that changed", lists.changed, named(_now_and_before), folded=True),
        _by_cause("Known failures", lists.known, named(evidence.standing), name, folded=True),
        _by_cause("Passed with no value checked", lists.unchecked, named(lambda m: m.message), name, folded=True),
        _list("Models with warnings", lists.warned, named(lambda model: " ".join(model.warnings)), folded=True),
        _list("Passed on generated inputs", _on_generated_inputs(run), in_full, folded=True),
        _list("Skipped", lists.skipped, named(lambda model: model.message), folded=True),
        _coverage(run),
        _environment(run),
        fixed(f"[The full reports]({quote(run_url, safe=':/?&=%#')}) are with the run.\n\n" if run_url else ""),
        Section(lambda room: _command(run, room), weight=8),
    ]
    page = fit(sections, limit).rstrip("\n") + "\n"
    if size(page) > limit:
        page = f"{first_line}_The rest is left out for lack of room; see `report.html`._\n"
    return page.encode()[: max(limit, 0)].decode(errors="ignore")


def _list(title: str, items: Sequence[T], say: Callable[[T], str], *, weight: int = 1, folded: bool = False) -> Section:
    title = f"{title} ({len(items):,})"

    def render(room: int) -> str:
        room -= size(frame(title, "", folded=folded))
        return frame(title, bullets(items, say, room, unfolded=None if folded else UNFOLDED_ITEMS), folded=folded)

    return Section(render, weight) if items else fixed("")


def _by_cause(
    title: str, models: Sequence[Judged], full: Say, brief: Say, *, weight: int = 1, folded: bool = False
) -> Section:
    """Every cause gets its examples before any cause lists the rest of its models."""
    title = f"{title} ({len(models):,})"
    groups = evidence.grouped(models)

    def render(room: int) -> str:
        room -= size(frame(title, "", folded=folded)) + NOTICE_ROOM + FOLD_ROOM
        for examples, say in ((evidence.examples_each(groups), full), (1, full), (1, brief)):
            heads = take((_group(group, examples, say) for group in groups), room)
            if len(heads) >= min(len(groups), len(groups) if examples > 1 else 1):
                break
        room -= sum(map(size, heads))
        # From the smallest group up, so that the room which the small ones leave goes to the large ones.
        for index in reversed(range(len(heads))):
            rest = groups[index].models[examples:]
            bare = heads[index].removesuffix(left_out(len(rest)))
            longer = bare + _rest_of_group(rest, full, brief, room // (index + 1) + size(left_out(len(rest))))
            room -= size(longer) - size(heads[index])
            heads[index] = longer
        body = "".join(heads)
        if not folded and len(heads) > UNFOLDED_GROUPS + 1:
            more = frame(f"{len(heads) - UNFOLDED_GROUPS:,} more causes", "".join(heads[UNFOLDED_GROUPS:]), folded=True)
            body = "".join(heads[:UNFOLDED_GROUPS]) + more
        if unseen := groups[len(heads) :]:
            models_unseen = counted(sum(len(group.models) for group in unseen), "model")
            body += f"_{models_unseen} with {counted(len(unseen), 'other cause')} left out; see `report.html`._\n\n"
        return frame(title, body, folded=folded)

    return Section(render, weight) if models else fixed("")


def _group(group: Group, examples: int, say: Say) -> str:
    shown = group.models[:examples]
    lines = "".join(f"- {say(model)}\n" for model in shown)
    cause = prose(group.cause, 300)
    repeats = len(group.models) == 1 and cause in lines
    cause = f": {cause}" if cause and not repeats else ""
    head = f"**{group.title}** ({group.code}, {counted(len(group.models), 'model')}){cause}"
    return f"{head}\n\n{lines}\n{left_out(len(group.models) - len(shown))}"


def _rest_of_group(models: Sequence[Judged], full: Say, brief: Say, room: int) -> str:
    lines = take((f"- {full(model)}\n" for model in models), room - FOLD_ROOM)
    if len(lines) < len(models):
        lines = take((f"- {brief(model)}\n" for model in models), room - FOLD_ROOM - NOTICE_ROOM)
    shown = frame(f"{len(lines):,} more", "".join(lines) + "\n", folded=True) if lines else ""
    return shown + left_out(len(models) - len(lines))


def _detail_lines(model: Judged) -> list[str]:
    lines = evidence.detail_lines(model)
    cut = ["_More is in `report.html`._"] if len(lines) > MAX_DETAIL_LINES else []
    return [*filter(None, map(prose, lines[:MAX_DETAIL_LINES])), *cut]


def _now_and_before(model: Judged) -> str:
    return f"{evidence.reason_code(model)}. {model.note}"


def _on_generated_inputs(run: Run) -> list[Judged]:
    return [m for m in run.models if m.generated and m.status == "passed" and m.stage == "compare"]


def _weakening(entry: Weakened) -> str:
    subjects = first_few(entry.subjects, UNFOLDED_ITEMS, code)
    kind = prose(entry.kind[:1].upper() + entry.kind[1:], 60)
    return f"{kind} for {subjects}: {prose(entry.detail)}".removesuffix(": ")


def _counts(run: Run, room: int) -> str:
    by_device: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        by_device[model.device].append(model)
    remarks = " ".join(outline.remarks(run)) + "\n\n"
    columns = ("passed", "failed", "skipped", "regressed", "changed", "failing", "known", "fixed", "flaky")
    table = "| Device | " + " | ".join(map(str.capitalize, columns)) + " |\n| :-- |" + " --: |" * len(columns) + "\n"
    for device, models in sorted(by_device.items())[:MAX_TARGETS]:
        counts = outline.Counts.among(models)
        table += f"| {cell(device)} | " + " | ".join(f"{getattr(counts, column):,}" for column in columns) + " |\n"
    if run.mode == "run" and 0 < len(by_device) <= MAX_TARGETS and size(table + remarks) < room:
        return f"{table}\n{remarks}"
    return f"{outline.tally(run)} {remarks}"


def _coverage(run: Run) -> Section:
    def blocker(entry: Blocker) -> str:
        name = code(f"{entry.domain}::{entry.op_type}")
        return f"{name} blocks {counted(entry.models, 'model')}; supporting it alone would unblock {entry.unblocks:,}"

    def render(room: int) -> str:
        bare = size(frame("Operator coverage", f"{brief}.\n\n", folded=True))
        blockers = bullets(run.coverage.unsupported[:MAX_BLOCKERS], blocker, room - bare)
        return frame("Operator coverage", f"{brief}.\n\n{blockers}", folded=True)

    brief = outline.coverage_in_brief(run)
    return Section(render) if brief else fixed("")


def _environment(run: Run) -> Section:
    facts = outline.facts(run)
    # Which release really ran is worth a glance without unfolding anything.
    version = facts.get("OpenVINO", "")
    title = f"OpenVINO {version}" if re.fullmatch(r"[0-9]{4}(\.[0-9]{1,3}){1,2}", version) else "Environment"

    def render(room: int) -> str:
        room -= size(frame(title, "", folded=True))
        return frame(title, bullets(list(facts), lambda label: f"{label}: {code(facts[label])}", room), folded=True)

    return Section(render, weight=2)


def _command(run: Run, room: int) -> str:
    if not (command := outline.command_line(run)):
        return ""
    whole = f"To repeat this run locally:\n\n{shell_block(command)}\n"
    # Half a command would run something else.
    return whole if size(whole) <= room else "The command that repeats this run is too long; see `results.json`.\n"
