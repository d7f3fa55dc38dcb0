"""What the script of `report.html` draws from."""

from msgspec.structs import replace

from ovaction.records.checks import HISTOGRAM_EDGES, OutputCheck
from ovaction.records.runs import Judged, Run
from ovaction.reports import evidence
from ovaction.reports.causes import by_stage, grouped, overview
from ovaction.reports.changes import change_lines, concerns, says_something
from ovaction.reports.commands import accept_rules, explain_command, repeat_commands
from ovaction.reports.facts import facts, namer
from ovaction.reports.remarks import HELP, coverage_in_brief, tally, topics, untested_operators
from ovaction.reports.sections import Level, Section, compose

Fields = dict[str, object]


def page_data(run: Run) -> Fields:
    sections = compose(run)
    rows = _Rows(run)
    listed = [section for section in sections if section.role in ("home", "unfinished")]
    listed.sort(key=lambda section: (section.tone != "bad", section.tone == "idle"))
    return {
        "sections": [_listing(section, rows) for section in listed],
        "notices": [_notice(section) for section in sections if section.role == "run"],
        "changes": next((_changes(section) for section in sections if section.table), None),
        "operators": list(rows.operators),
        "bounds": list(rows.bounds),
        "coverage": replace(run.coverage, untested=untested_operators(run)),
        "coverageInBrief": coverage_in_brief(run),
        "help": HELP,
        "ran": run.mode == "run",
        "edges": HISTOGRAM_EDGES,
        "tally": tally(run),
        "facts": facts(run),
        "commands": repeat_commands(run),
    }


class _Rows:
    """Makes each model's row. Operators and bounds recur, so a row holds only their numbers."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._name = namer(run)
        self._rules = accept_rules(run.models)
        self.operators: dict[tuple[str, str, int], int] = {}
        self.bounds: dict[str, int] = {}

    def of(self, model: Judged) -> Fields:
        name = self._name(model)
        used = [(operator.domain, operator.op_type, operator.opset) for operator in model.operators]
        fields = {
            "id": model.id,
            "name": name if name != model.id else None,
            "device": model.device,
            "precision": model.precision,
            "computedIn": evidence.other_precision(model),
            "code": "unchanged" if model.unchanged else evidence.reason_code(model),
            "topics": topics(model),
            "message": evidence.message(model),
            "rule": evidence.suggested_rule(model).text if model.rule else None,
            "standing": evidence.standing(model),
            "noted": model.verdict in ("known", "ok") and bool(model.note),
            "moved": bool(model.moved_from),
            "unchecked": evidence.unchecked(model),
            "warnings": model.warnings,
            "change": self._change(model),
            "node": evidence.diverging_node(model),
            "diagnosis": model.diagnosis,
            "explain": explain_command(self._run, model),
            "inputs": evidence.generated_inputs(model),
            "checks": list(map(self._check, model.checks)),
            "operators": [self.operators.setdefault(operator, len(self.operators)) for operator in used],
            "seconds": round(model.seconds, 3),
            "stages": {stage: round(seconds, 3) for stage, seconds in model.stage_seconds.items()},
            "memory": model.peak_memory,
            "cached": model.cached,
            "confirmed": model.confirmed,
            "file": model.file,
        }
        return {key: value for key, value in fields.items() if value}

    def _check(self, check: OutputCheck) -> tuple[OutputCheck, int | None]:
        shown = replace(check, bound=None, inputs="", expected="")
        if check.bound is None:
            return shown, None
        words = evidence.check_bound(check.bound, check.origin)
        return shown, self.bounds.setdefault(words, len(self.bounds))

    def _change(self, model: Judged) -> Fields | None:
        change = model.change
        if change is None:
            return None
        difference = change.difference
        return {
            "notable": says_something(change),
            "tone": "bad" if change.concerns and not change.accepted else "fixed",
            "concerns": concerns(change),
            "lines": change_lines(model),
            "outputs": [output for output in difference.outputs if not output.same] if difference else [],
            "graph": difference and difference.graph,
            "maxDrift": change.max_drift,
            "rules": self._rules.get(model.id, []) if model.verdict == "changed" else [],
        }


def _listing(section: Section, rows: _Rows) -> Fields:
    fields: Fields = {"title": section.title, "tone": section.tone, "count": len(section.entries)}
    if section.role == "unfinished":
        message = "The run was cancelled before this model finished."
        models = [{"id": model_id, "message": message} for model_id in section.entries]
        return fields | {"groups": [{"models": models}]}
    if not section.by_cause:
        return fields | {"groups": [{"models": list(map(rows.of, section.entries))}]}
    groups = grouped(section.entries)
    fields["groups"] = [
        {"title": group.title, "code": group.code, "cause": group.cause, "models": list(map(rows.of, group.models))}
        for group in groups
    ]
    return fields | {"overview": overview(groups), "stages": by_stage(groups)}


def _notice(section: Section) -> Fields:
    items = list(map(section.item, section.entries))
    return {"title": section.title, "tone": section.tone, "items": items, "open": section.level < Level.BACKGROUND}


def _changes(section: Section) -> Fields:
    return {
        "title": section.title,
        "tone": section.tone,
        "names": [section.item(model).names[0] for model in section.entries],
        "table": section.table,
        "acceptance": section.acceptance,
    }
