"""One result's row in `report.html`: the sentences of every report, and the figures that only the page draws."""

from collections import defaultdict

from msgspec.structs import replace

from ovaction.records.checks import OutputCheck
from ovaction.records.quality import METRICS, Agreement, Quality
from ovaction.records.runs import Judged, Run
from ovaction.reports import changes, evidence
from ovaction.reports.commands import accept_rules, explain_command, explain_purpose
from ovaction.reports.diff import as_named_by_the_user, diff_hint, diff_item
from ovaction.reports.facts import namer, topics
from ovaction.reports.headlines import headline_of, unchecked
from ovaction.reports.quality import agreement_lines, figure, finding_line, quality_lines
from ovaction.text import counted

Fields = dict[str, object]

_SAID_BY_THE_SECTION = ("Passed", "Unchanged")


class Rows:
    """Operators and bounds recur, so a row holds only their numbers."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._name = namer(run)
        self._rules = {} if run.diff else accept_rules(run.models)
        self._weakened: defaultdict[str, list[str]] = defaultdict(list)
        for one in () if run.diff else run.weakened:
            self._weakened[one.subject].append(f"Weakened check ({one.kind}): {one.detail}")
        self.operators: dict[tuple[str, str, int], int] = {}
        self.bounds: dict[str, int] = {}

    def of(self, model: Judged) -> Fields:
        run, name = self._run, self._name(model)
        if run.diff and len(run.models) == 1:
            model = as_named_by_the_user(model)
        headline = diff_item(model) if run.diff else headline_of(model)
        is_only_valid = run.mode == "validate" and unchecked(model)
        has_line = headline.label not in _SAID_BY_THE_SECTION and not is_only_valid
        used = [(operator.domain, operator.op_type, operator.opset) for operator in model.operators]
        checks = sorted(model.checks, key=lambda check: check != model.regressed_check)
        command = explain_command(run, model)
        fields = {
            "id": model.id,
            "name": name if name != model.id else None,
            "line": has_line and (headline.tone, headline.label, headline.text),
            "tags": self._tags(model, headline.label),
            "evidence": _sentences(model),
            "weakened": self._weakened.get(model.id),
            "advice": diff_hint([model]) if run.diff else evidence.advice(model),
            "rules": model.verdict == "changed" and self._rules.get(model.id),
            "explain": command,
            "purpose": command and explain_purpose(model),
            "topics": not run.diff and topics(model),
            "checks": list(map(self._check, checks)),
            "inputs": evidence.generated_inputs(model),
            "operators": [self.operators.setdefault(operator, len(self.operators)) for operator in used],
            "device": model.device,
            "precision": model.precision,
            "code": "unchanged" if model.unchanged else evidence.reason_code(model),
            "warned": bool(model.warnings),
            "stages": {stage: round(seconds, 3) for stage, seconds in model.stage_seconds.items()},
            "memory": model.peak_memory,
            "cached": model.cached,
            "confirmed": model.confirmed,
            "file": model.file,
            **_drawn(model, headline.text),
        }
        return {key: value for key, value in fields.items() if value}

    def _tags(self, model: Judged, label: str) -> list[tuple[str, str]]:
        """Pairs of a tone and what the model's line may not say."""
        no_value = self._run.mode == "run" and unchecked(model) and not changes.was_compared(model)
        computed_in = evidence.other_precision(model)
        tags = [
            (model.new and label != "New", "news", "new"),
            (model.id in self._weakened, "warn", "weakened check"),
            (no_value and label != "No value checked", "warn", "no value checked"),
            (computed_in, "warn", f"computed in {computed_in}"),
            (model.warnings, "warn", counted(len(model.warnings), "warning")),
        ]
        return [(tone, text) for applies, tone, text in tags if applies]

    def _check(self, check: OutputCheck) -> tuple[OutputCheck, int | None]:
        shown = replace(check, bound=None, inputs="", expected="")
        if check.bound is None:
            return shown, None
        words = evidence.check_bound(check.bound, check.origin)
        return shown, self.bounds.setdefault(words, len(self.bounds))


def _sentences(model: Judged) -> list[evidence.Detail]:
    """The evidence, without what is drawn."""
    decoding = model.decoding
    if decoding and any(one.old or one.new for one in decoding.continuations):
        decoding = replace(decoding, continuations=())
    drawn = [*quality_lines(model.quality)] if model.quality else []
    drawn += agreement_lines(model.agreement) if model.agreement else []
    details = evidence.evidence_of(replace(model, decoding=decoding, generated=None))
    return [detail for detail in details if detail not in drawn]


def _drawn(model: Judged, headline: str) -> Fields:
    continuations = model.decoding.continuations if model.decoding else ()
    fields: Fields = {
        "quality": model.quality and _quality(model.quality),
        "agreement": model.agreement and _agreement(model.agreement, headline),
        "continuations": [one for one in continuations if one.old or one.new],
        "findings": len(model.findings) > evidence.MAX_FINDINGS and list(map(finding_line, model.findings)),
    }
    change = model.change
    if change is None:
        return fields
    difference = change.difference
    return fields | {
        "sideFiles": len(change.side_files) > changes.MAX_SIDE_FILES and change.side_files,
        "outputs": difference and changes.moved_outputs(difference),
        "trace": difference and difference.graph and difference.graph.tensors and difference.graph,
        "maxDrift": change.max_drift,
        "timing": change.timing and changes.costs_in_brief(change.timing) and change.timing,
    }


def _quality(quality: Quality) -> Fields:
    _, *lines = quality_lines(replace(quality, broken=()))  # the first gives the figures, which are drawn
    return _answers(quality, quality.samples - quality.unlabelled, lines) | {
        "measured": quality,
        "metric": METRICS[quality.metric],
        "was": None if quality.old is None else figure(quality.metric, quality.old),
        "now": figure(quality.metric, quality.new),
        "leads": not quality.passes or bool(quality.gaps),
    }


def _agreement(found: Agreement, headline: str) -> Fields:
    lines = list(agreement_lines(replace(found, examples=()), headline))
    return _answers(found, found.samples, lines) | {
        "measured": replace(found, to_label=()),
        "now": changes.agreement(found.share),
        "leads": not found.passes or bool(found.gaps) or found.in_words in headline,
    }


def _answers(found: Quality | Agreement, samples: int, lines: list[str]) -> Fields:
    gaps = [line for line in lines if any(gap.what.rstrip(".") in line for gap in found.gaps)]
    units, items = (counted(2, noun).partition(" ")[2] for noun in (found.unit, found.item))
    return {
        "passes": found.passes,
        "words": {"samples": counted(samples, found.unit), "units": units, "items": items},
        "gaps": gaps,
        "remarks": [line for line in lines if line not in gaps],
    }
