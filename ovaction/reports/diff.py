"""`ovaction diff`'s view of a run: the answer, then only what differs. It speaks of two versions, not of a gate."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ovaction.records.runs import Judged, Run
from ovaction.reports import outline
from ovaction.reports.changes import says_something
from ovaction.reports.commands import explain_command, explain_purpose, was_quantized
from ovaction.reports.contents import Item, one_for_each_model, worst_first
from ovaction.reports.evidence import evidence_of, has_samples, is_only_different
from ovaction.reports.facts import not_checked
from ovaction.reports.headlines import blamed, headline_of
from ovaction.reports.summary import BLANK, MOOD_STYLES, Line, answer_line, detail_lines, item_line
from ovaction.text import counted, one_line

MAX_LISTED = 20
MAX_EXPLAINED = 3

_LABELS = {"Passes": "Close", "Known failure": "Both fail"}


def diff_text(run: Run) -> str:
    return "\n".join(text for text, _ in diff_lines(run))


def diff_lines(run: Run) -> Iterator[Line]:
    style = MOOD_STYLES["failed" if run.conclusion == "failure" else "passed"]
    if outline.mood(run) == "cancelled":
        yield answer_line(run)
    elif len(run.models) == 1 and not (run.removed or run.models[0].new):
        model = as_named_by_the_user(run.models[0])
        yield item_line(diff_item(model))[0], style
        yield from detail_lines([] if model.unchanged else evidence_of(model, said=diff_item(model).text), "  ")
    else:
        yield from _of_several(run, style)
    copies = [model for model in run.models if was_quantized(model)][:MAX_EXPLAINED]
    offers = [f"{explain_purpose(model)} {explain_command(run, model)}" for model in copies]
    remarks = [
        not_checked(run),
        diff_hint(run.models),
        *offers,
        *(f"Warning: {text}" for text in run.warnings),
        *run.notes,
    ]
    if any(remarks):
        yield BLANK
        yield from ((one_line(remark, 1000), "dim") for remark in remarks if remark)


def as_named_by_the_user(model: Judged) -> Judged:
    """That the two files have other names is no news."""
    return replace(model, moved_from=None, change=model.change and replace(model.change, replaces=None))


def differs(model: Judged) -> bool:
    return blamed(model) or says_something(model.change) or model.verdict == "fixed" or bool(model.moved_from)


def diff_item(model: Judged) -> Item:
    if model.unchanged and not model.moved_from:
        return Item("the two are one model, with the same side files.", "Same", tone="good")
    if not (differs(model) or model.new or model.failed):
        return Item("no difference was found.", "Same", tone="good")
    if model.verdict == "fixed" and not (model.change and model.change.difference):
        return Item("only the new version works.", "Not compared", tone="warn")
    headline = headline_of(model)
    return Item(headline.text, _LABELS.get(headline.label, headline.label), tone=headline.tone)


def _of_several(run: Run, style: str) -> Iterator[Line]:
    paired = [model for model in run.models if not model.new]
    differing, folded = one_for_each_model(worst_first(filter(differs, paired)))
    differing += filter(blamed, folded)
    added = [model for model in run.models if model.new]
    count = sum(headline_of(model).label not in ("Same outputs", "Moved") for model in differing)
    answer = outline.listed(
        (len(paired), f"{count:,} of {counted(len(paired), 'model')} differ{'s' * (count == 1)}"),
        (len(added), f"{len(added):,} new"),
        (len(run.removed), f"{len(run.removed):,} removed"),
    )
    yield f"{answer or 'No model to compare'}.", style
    listed = [*differing, *added]
    for model in listed[:MAX_LISTED]:
        yield item_line(replace(diff_item(model), names=(model.id,)), "  ")
        if len(differing) <= MAX_EXPLAINED and not model.unchanged:
            yield from detail_lines(evidence_of(model, said=diff_item(model).text), "    ")
    if listed[MAX_LISTED:]:
        yield f"  ... and {len(listed) - MAX_LISTED:,} more; --out writes reports with all", "dim"
    if run.removed:
        yield item_line(Item("only the old side has it.", "Removed", tuple(one.id for one in run.removed)), "  ")
    if len(differing) > MAX_EXPLAINED:
        yield "For what differs in one of them, add --include and its name.", "dim"


def diff_hint(models: Sequence[Judged]) -> str:
    different = [model for model in models if is_only_different(model)]
    if not different:
        return ""
    needed = "--labels" if all(map(has_samples, different)) else "--samples and --labels"
    needed = "a .txt file as --samples" if all(model.decoding and not model.parts for model in different) else needed
    return f"To tell better from worse, give {needed}."
