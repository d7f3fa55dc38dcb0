"""NaN is an answer too: a model fails if one of its outputs is never anything else."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ovaction.records.checks import OutputCheck
from ovaction.records.results import Result
from ovaction.worker.cases.client import inputs_alone
from ovaction.worker.cases.generate.recipes import set_name
from ovaction.worker.cases.generate.remarks import rule_to_fill_in
from ovaction.worker.checks.own_sets import InputSet
from ovaction.worker.faults import unless_faulty
from ovaction.worker.metrics.output_rules import OutputRules, label_of
from ovaction.worker.model.values import Value, dtype_name, fingerprint, is_float, widened
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.runtimes.version import Version

# Generated floats lie between 0 and 1, and a sound model may be defined only elsewhere.
_FACTORS = (1e3, 1e6, -1.0, -1e3, 1e-3)
ONLY_NAN = "only NaN"


class _Watch:
    """Runs the model, and keeps the outputs that have been nothing but NaN."""

    def __init__(self, version: Version, session: Session) -> None:
        self._session, self._names = session, version.output_names
        self.suspects = OutputRules(self._names, version.settings).compared_names()
        self.first: tuple[list[Value], dict[str, Value]] | None = None  # inputs, and outputs
        self.runs = 0

    def run(self, inputs: list[Value]) -> list[Value]:
        outputs = self._session.run(inputs)
        named = dict(zip(self._names, outputs, strict=True))
        self.suspects = [name for name in self.suspects if _is_all_nan(named[name])]
        self.first, self.runs = self.first or (inputs, named), self.runs + 1
        return outputs


def _is_float_array(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_float(value)


def _is_all_nan(value: Value) -> bool:
    return _is_float_array(value) and value.size > 0 and bool(np.isnan(widened(value)).all())


def only_nan(version: Version, session: Session, samples: Sequence[InputSet]) -> Result | None:
    """For a model that no generated inputs were valid for. Gives its failure, or None."""
    watch = _Watch(version, session)
    for sample in samples:
        with unless_faulty():
            watch.run(sample.read().inputs)
    with unless_faulty():
        inputs_alone(version.file.proto, version.settings, watch.run)
    if not (watch.first and watch.suspects):
        return None
    inputs, outputs = watch.first
    for factor in _FACTORS if any(map(_is_float_array, inputs)) else ():
        with unless_faulty(), np.errstate(all="ignore"):
            watch.run([(value * factor).astype(value.dtype) if _is_float_array(value) else value for value in inputs])
    if not watch.suspects:
        return None
    problem = f"is nothing but NaN, on each of the {watch.runs} inputs that were tried"
    blank = OutputCheck(set_name(None, version.settings.seed), "", "", (), False, problem=problem, fault="nan")
    blank = replace(blank, origin="generated", inputs=fingerprint(inputs))
    checks = tuple(
        replace(blank, output=label_of(name), dtype=dtype_name(outputs[name]), shape=outputs[name].shape)
        for name in watch.suspects
    )
    advice = "Look for a mask that hides everything, or a NaN among its weights. If it needs other inputs, give them:"
    message, rule = f'The output "{checks[0].output}" {problem}. {advice}', rule_to_fill_in(version.graph)
    return Result("failed", "execute", "mismatch", message, ONLY_NAN, checks=checks, rule=rule)
