"""The differences between two configs, or two plans, that a setting's declaration calls a weakening."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ovaction.config.declaration import Declared, Weakens, declared_in, in_words
from ovaction.config.options import Options
from ovaction.config.plan import DEFAULT_DRIFT_FROM_SOURCE, Plan
from ovaction.config.settings import OVERRIDABLE, PER_MODEL, Config, Rule
from ovaction.config.values import parse_size, portable_rules
from ovaction.records.runs import Weakening
from ovaction.text import shorten

_OFF: tuple[object, ...] = (None, False, "none", "default", (), {})
_MOST_CHARACTERS = 300


def weaker_run(before: Options, after: Options, redact: Callable[[str], str]) -> Iterator[Weakening]:
    """For the settings of the whole run. Their values may be URLs, from which `redact` takes the credentials."""
    for declared in declared_in(Config):
        weakens = declared.weakens
        if isinstance(weakens, Weakens) and (weakens.whole_run or declared not in PER_MODEL):
            old, new = (getattr(options.config, declared.name) for options in (before, after))
            if _is_weaker(declared, weakens, old, new):
                old, new = (redact(value) if isinstance(value, str) else value for value in (old, new))
                yield Weakening(_kind(declared, weakens, new), declared.key, _becomes(declared, old, new))


def weaker_plan(before: Plan, after: Plan, of_the_run: Collection[Weakening] = ()) -> Iterator[Weakening]:
    """For one model's settings, without what `weaker_run` has already said."""
    uses_reference = bool(after.model.samples) or not after.model.data.present
    for declared in (*OVERRIDABLE, *(one for one in declared_in(Rule) if one.name not in Config.__struct_fields__)):
        weakens = declared.weakens
        if not isinstance(weakens, Weakens) or (weakens.needs_reference and not uses_reference):
            continue
        old, new = _value(before, declared), _value(after, declared)
        if declared.name == "max_drift" and after.derived_from and old is None:
            old = DEFAULT_DRIFT_FROM_SOURCE  # it comes with the check against a source, which is one more
        if _is_weaker(declared, weakens, old, new):
            kind, detail = _kind(declared, weakens, new), _becomes(declared, old, new)
            if Weakening(kind, declared.key, detail) not in of_the_run:
                yield Weakening(kind, after.model.id, detail)


def _value(plan: Plan, declared: Declared) -> Any:
    value = plan.value_of(declared.name)
    return portable_rules(value) if declared.name == "inputs" else value


def _is_weaker(declared: Declared, weakens: Weakens, old: Any, new: Any) -> bool:
    if old == new:
        return False
    match weakens.when:
        case "changed":
            return True
        case "turned on":
            return new not in _OFF
        case "turned off":
            return old not in _OFF
        case "tolerance raised":
            return bool((new or 0) > (old or 0))
        case "floor lowered":
            return new is not None and (old is None or new < old)
        case "limit raised":
            return _limit(declared, new) > _limit(declared, old)


def _limit(declared: Declared, value: Any) -> float:
    if not value:
        return math.inf
    return parse_size(value) if declared.metavar == "SIZE" else float(value)


def _kind(declared: Declared, weakens: Weakens, new: Any) -> str:
    return f"{declared.key} turned off" if weakens.when == "turned off" and new in _OFF else weakens.kind


def _becomes(declared: Declared, old: Any, new: Any) -> str:
    is_unset = new is None
    old, new = (
        "none" if value in (None, (), {}) else shorten(in_words(value), _MOST_CHARACTERS) for value in (old, new)
    )
    if old == new:  # one is empty, and the other isn't set
        old, new = ("none", "the default") if is_unset else ("the default", "none")
    return f"{declared.key}: {old} becomes {new}."
