"""Why a model's shipped or recorded data may say less than it seems to."""

from collections.abc import Sequence

import onnx

from ovaction.config.plan import Settings
from ovaction.text import one_line
from ovaction.worker.comparison import Comparison
from ovaction.worker.dataflow import random_tensors
from ovaction.worker.generate.remarks import wide_bound_warnings
from ovaction.worker.graph import text_of
from ovaction.worker.input_sets import InputSet

_FINEST_FIRST = ("f32", "f16", "bf16")


def left_to_chance(model: onnx.ModelProto, comparison: Comparison) -> list[str]:
    """The outputs that depend on a random operator, and would be compared with shipped data all the same."""
    if comparison.settings.from_reference:
        return []  # a recording compares only what the reference repeats
    random = set(map(text_of, random_tensors(model)))
    return [name for name in comparison.compared_names() if name in random]


def chance_warning(outputs: list[str]) -> str:
    names = ", ".join(f'"{one_line(name, 100)}"' for name in outputs[:5])
    return (
        f"A random operator shapes {names}, so each run can end differently, and the result is not cached. "
        "To leave such an output out, give it a postprocess step with ignore = true."
    )


def recording_warnings(settings: Settings, sets: Sequence[InputSet], computed_in: str | None) -> list[str]:
    if not settings.from_reference:
        return []
    warnings = wide_bound_warnings([given.comparison.settings.recorded for given in sets if given.origin == "shipped"])
    recorded = settings.recorded_precision
    if recorded in _FINEST_FIRST and computed_in in _FINEST_FIRST and recorded != computed_in:
        is_coarser = _FINEST_FIRST.index(computed_in) > _FINEST_FIRST.index(recorded)
        effect = "too tight" if is_coarser else "wide enough to hide damage"
        warnings.append(
            f"The test data was recorded for {recorded}, and this run computes in {computed_in}, so its bounds may be "
            f"{effect}. To renew them, run: ovaction record --overwrite --precision {computed_in}"
        )
    return warnings
