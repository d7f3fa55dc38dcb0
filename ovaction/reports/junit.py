"""`junit.xml`: an import test and an execution test for each model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal
from xml.etree import ElementTree

from junit_xml import TestCase, TestSuite

from ovaction.records.runs import Judged, Run
from ovaction.records.terms import IMPORT_STAGES, Record
from ovaction.reports import outline
from ovaction.reports.commands import repeat_commands
from ovaction.reports.diff import diff_text
from ovaction.reports.evidence import details, reason_code, target
from ovaction.reports.facts import facts, not_checked, remarks, scope, tally
from ovaction.reports.headlines import blamed, headline_of
from ovaction.text import one_line, printable

MAX_MESSAGE = 500
# The tree of a whole large zoo would take several times the memory of its text.
MODELS_AT_ONCE = 500


class CaseOutcome(Record, frozen=True):
    kind: Literal["passed", "failure", "error", "skipped"]
    message: str = ""  # one line; empty for a pass
    details: str = ""


def case_outcomes(model: Judged) -> tuple[CaseOutcome, CaseOutcome]:
    """The import test and the execution test. One fault is one failure."""
    if model.unchanged:
        unchanged = CaseOutcome("skipped", "Unchanged: it is the same on the other side, so it was not run")
        return unchanged, unchanged
    if model.status == "skipped":
        skipped = CaseOutcome("skipped", one_line(f"Skipped: {model.message or 'by a rule'}", MAX_MESSAGE))
        return skipped, skipped
    if model.failed and model.stage in IMPORT_STAGES:
        return _fault(model), CaseOutcome("skipped", f"Not run, as the import test failed: {reason_code(model)}")
    if model.failed or blamed(model) or model.verdict == "known":
        return CaseOutcome("passed"), _fault(model)
    if model.stage in IMPORT_STAGES:
        not_run = CaseOutcome("skipped", f"Not run: it stopped after {model.stage}, and no value was checked")
        return CaseOutcome("passed", details=details(model)), not_run
    return CaseOutcome("passed"), CaseOutcome("passed", details=details(model))


def _fault(model: Judged) -> CaseOutcome:
    code = f" ({reason_code(model)})" if model.verdict != "changed" else ""
    message = one_line(str(headline_of(model)), MAX_MESSAGE) + code
    if not blamed(model):
        return CaseOutcome("skipped", message, details(model))
    gave_out = model.status in ("crashed", "timed_out") and model.verdict != "changed"
    return CaseOutcome("error" if gave_out else "failure", message, details(model))


def render_junit(run: Run) -> bytes:
    """One suite for each device and precision, and one more whose error keeps a cancelled run from looking green."""
    by_target: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in run.models:
        name = ".".join(filter(None, ["ovaction", model.device, model.precision]))
        by_target[one_line(name)].append(model)
    totals: Counter[str] = Counter()
    about = _about(run)
    parts = []
    for name, models in sorted(by_target.items()) or [("ovaction", [])]:
        parts += _suite(name, models, run, about, totals)
        about = ""
    if outline.mood(run) == "cancelled":
        case = TestCase("the run is complete", "ovaction")
        unfinished = printable("\n".join(f"Not finished: {model_id}" for model_id in run.unfinished_ids))
        case.add_error_info(outline.headline(run), unfinished, "cancelled")
        suite = TestSuite("ovaction.run", [case]).build_xml_doc()
        del suite.attrib["disabled"]
        parts.append(_text_of(suite))
        totals.update(tests=1, errors=1)
    figures = {key: str(totals[key]) for key in ("tests", "failures", "errors")}
    root = ElementTree.Element("testsuites", {"name": "ovaction", **figures, "time": f"{run.seconds:.3f}"})
    return b"".join([b'<?xml version="1.0" encoding="utf-8"?>\n', _opening(root), *parts, b"</testsuites>\n"])


def _suite(name: str, models: Sequence[Judged], run: Run, about: str, totals: Counter[str]) -> list[bytes]:
    counts = Counter(tests=0, failures=0, errors=0, skipped=0)
    parts = []
    for start in range(0, len(models), MODELS_AT_ONCE):
        cases = [case for model in models[start : start + MODELS_AT_ONCE] for case in _cases(model, name)]
        batch = TestSuite(name, cases).build_xml_doc()
        counts.update({key: int(batch.get(key)) for key in counts})
        parts.append(_inside(batch))
    totals.update(counts)
    own = outline.Counts.among(models)
    properties = facts(run) | {"Reused results": str(own.cached), "No value checked": str(own.unchecked)}
    suite = TestSuite(name, properties=properties, stdout=about).build_xml_doc()
    # Jenkins's schema has no "disabled", and takes three decimals at most.
    del suite.attrib["disabled"]
    suite.attrib |= {key: str(count) for key, count in counts.items()}
    suite.set("time", f"{sum(model.seconds for model in models):.3f}")
    return [_opening(suite), _inside(suite), *parts, b"</testsuite>\n"]


def _cases(model: Judged, suite: str) -> list[Any]:
    if model.stage in IMPORT_STAGES:
        importing = model.seconds
    else:
        importing = sum(model.stage_seconds.get(stage, 0.0) for stage in IMPORT_STAGES)
    times = (importing, max(model.seconds - importing, 0.0))
    name = one_line(model.id)
    cases = []
    for test, outcome, seconds in zip(("import", "execution"), case_outcomes(model), times, strict=True):
        case = TestCase(f"{test}[{name}]", suite, seconds)
        if outcome.kind == "passed":
            case.stdout = outcome.details
        elif outcome.kind == "skipped":
            case.add_skipped_info(outcome.message, outcome.details)
        elif outcome.kind == "error":
            case.add_error_info(outcome.message, outcome.details, model.reason)
        else:
            case.add_failure_info(outcome.message, outcome.details, model.reason)
        cases.append(case)
    return cases


def _about(run: Run) -> str:
    if run.diff:
        return diff_text(run)
    lines = [outline.headline(run), *filter(None, [not_checked(run)]), tally(run), *remarks(run)]
    lines += [f"{label}: {value}" for label, value in scope(run).items()]
    lines += [f"To repeat: {command}" for command in repeat_commands(run)]
    lines += [f"Weakened check ({entry.kind}): {entry.subject}: {entry.detail}" for entry in run.weakened]
    lines += [f"Removed: {entry.id} {target(entry.device, entry.precision)}" for entry in run.removed]
    lines += [f"Warning: {warning}" for warning in run.warnings] + [f"Note: {note}" for note in run.notes]
    return printable("\n".join(lines))


def _text_of(element: ElementTree.Element) -> bytes:
    return ElementTree.tostring(element, encoding="unicode").encode() + b"\n"


def _opening(element: ElementTree.Element) -> bytes:
    return _text_of(ElementTree.Element(element.tag, element.attrib)).removesuffix(b" />\n") + b">\n"


def _inside(element: ElementTree.Element) -> bytes:
    """The children, one a line. One call for them all is much faster than a call for each."""
    bare = ElementTree.Element("all")
    for child in element:
        child.tail = "\n"
        bare.append(child)
    return _text_of(bare).removeprefix(b"<all>").removesuffix(b"</all>\n")
