"""Which operators a zoo uses, how their models fare, and which unsupported ones cost the most."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ovaction.records.runs import Blocker, Coverage, Judged, OperatorCoverage
from ovaction.records.terms import IMPORT_STAGES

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
