"""Which operators a zoo uses, how their models fare, and which unsupported ones cost the most."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ovaction.records.runs import Blocker, Coverage, Judged, OperatorCoverage, Run
from ovaction.records.terms import IMPORT_STAGES
from ovaction.reports.outline import listed
from ovaction.text import counted

STANDARD_DOMAIN = "ai.onnx"


def operator_coverage(models: Sequence[Judged], standard: Iterable[str]) -> Coverage:
    """A model with results on several devices counts once, and imports or passes only if it does so on all."""
    results_of: defaultdict[str, list[Judged]] = defaultdict(list)
    for model in models:
        if model.status != "skipped":
            results_of[model.id].append(model)

    used: list[tuple[str, str, int]] = []
    imported: list[tuple[str, str, int]] = []
    passed: list[tuple[str, str, int]] = []
    blocks: Counter[tuple[str, str]] = Counter()
    blocks_alone: Counter[tuple[str, str]] = Counter()
    for results in results_of.values():
        operators = [operator for result in results for operator in result.operators]
        keys = {(operator.domain, operator.op_type, operator.opset) for operator in operators}
        used += keys
        if all(map(_imported, results)):
            imported += keys
        if all(result.status == "passed" and result.stage == "compare" for result in results):
            passed += keys
        unsupported = {(operator.domain, operator.op_type) for operator in operators if operator.unsupported}
        blocks.update(unsupported)
        if len(unsupported) == 1:
            blocks_alone.update(unsupported)

    uses, imports, passes = Counter(used), Counter(imported), Counter(passed)
    if any(model.unchanged for model in models):
        standard = ()  # the models that weren't run may use any of them
    tested = {op_type for domain, op_type, _ in uses if domain == STANDARD_DOMAIN}
    ranked = sorted(blocks, key=lambda key: (-blocks_alone[key], -blocks[key], key))
    return Coverage(
        operators=tuple(OperatorCoverage(*key, uses[key], imports[key], passes[key]) for key in sorted(uses)),
        untested=tuple(sorted(set(standard) - tested)),
        unsupported=tuple(Blocker(*key, blocks[key], blocks_alone[key]) for key in ranked),
    )


def _imported(result: Judged) -> bool:
    return result.stage not in IMPORT_STAGES or (result.stage == "import" and result.status == "passed")


def coverage_in_brief(run: Run) -> str:
    used = {(entry.domain, entry.op_type) for entry in run.coverage.operators}
    if not used or run.mode == "validate":
        return ""
    proven = {(entry.domain, entry.op_type) for entry in run.coverage.operators if entry.passed}
    untested = len(untested_operators(run))
    where = "in the models that ran" if not run.complete or any(model.unchanged for model in run.models) else "in use"
    return listed(
        (True, f"{counted(len(used), 'operator')} {where}"),
        (True, f"{len(proven):,} in a model whose values match"),
        (len(run.coverage.unsupported), f"{len(run.coverage.unsupported):,} unsupported"),
        (untested, f"{counted(untested, 'standard operator')} never tested"),
    )


def untested_operators(run: Run) -> tuple[str, ...]:
    """None of a cancelled run, whose other models may use them."""
    return run.coverage.untested if run.complete else ()
