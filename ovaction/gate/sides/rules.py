"""Tells from two configs alone which models get the same settings, so that their files needn't be had."""

from collections.abc import Sequence

from msgspec.structs import replace

from ovaction.config.settings import ComparisonLimits, ResultSettings, Rule
from ovaction.gate.sides.contents import Contents
from ovaction.gate.sides.side import Side

_RESULT_KEYS = (*ResultSettings.__struct_fields__, "presets")
# These only judge a result.
_UNSET = dict.fromkeys(("xfail", "accept", "reason", *ComparisonLimits.__struct_fields__))


class SharedRules:
    def __init__(self, theirs: Side, ours: Side, contents: Contents) -> None:
        self._theirs, self._ours, self._contents = theirs, ours, contents
        self.same_runtime = self._same("memory_limit") and self._same("openvino")
        self.same_model_zoo = self._same("zoo_url") and self._same("zoo_index")
        self._same_keys = self.same_runtime and all(map(self._same, _RESULT_KEYS))
        self._same_rules = self._alike(theirs.placed.config.model, ours.placed.config.model)

    def hold_for(self, model_id: str) -> bool:
        if not self._same_keys or self._same_rules:
            return self._same_keys
        old, new = self._theirs.placed.rules_for(model_id), self._ours.placed.rules_for(model_id)
        # A derived model takes settings from the rules of its source too.
        return self._alike(old, new) and not any(rule.derived_from for rule in new)

    def _same(self, key: str) -> bool:
        old, new = self._theirs.file_of(key), self._ours.file_of(key)
        if old and new:
            return self._contents.same(old, new)
        return bool(getattr(self._theirs.options.config, key) == getattr(self._ours.options.config, key))

    def _alike(self, old: Sequence[Rule], new: Sequence[Rule]) -> bool:
        old, new = _that_shape_results(old), _that_shape_results(new)
        return len(old) == len(new) and all(map(self._same_rule, old, new))

    def _same_rule(self, old: Rule, new: Rule) -> bool:
        inputs = dict(old.inputs)
        for name, after in new.inputs.items():
            before = inputs.get(name)
            # A .pb file may have external data.
            is_plain = before and str(before.file).endswith(".npy") and str(after.file).endswith(".npy")
            if before and is_plain and self._contents.same(str(before.file), str(after.file)):
                inputs[name] = replace(before, file=after.file)
        return replace(old, inputs=inputs) == new


def _that_shape_results(rules: Sequence[Rule]) -> list[Rule]:
    stripped = (replace(rule, **_UNSET) for rule in rules)
    return [rule for rule in stripped if rule != Rule(match=rule.match, device=rule.device)]
