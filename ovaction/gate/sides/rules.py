"""Tells from two configs alone which models get the same settings, so that their files needn't be had."""

from msgspec.structs import asdict, replace

from ovaction.config.plan import matcher
from ovaction.config.schema import Rule
from ovaction.gate.sides.contents import Contents
from ovaction.gate.sides.side import Side

# These choose the models, or judge their results.
_NO_PART_IN_A_RESULT = {
    *("sources", "include", "exclude", "baseline", "against", "fail_on", "jobs", "explain_budget", "cache_dir"),
    *("result_cache_size", "max_unpacked_size", "max_archive_members", "max_slowdown", "max_memory_growth"),
}
_COMPARED_APART = {"model", "openvino", "zoo_url", "zoo_index"}
_NO_PART_IN_A_RULE = dict.fromkeys(("xfail", "accept", "reason", "max_slowdown", "max_memory_growth"))


class SharedRules:
    def __init__(self, theirs: Side, ours: Side, contents: Contents) -> None:
        old, new = theirs.placed.config, ours.placed.config
        self._contents = contents
        self.same_runtime = old.memory_limit == new.memory_limit and self._same(theirs, ours, "openvino")
        self.same_model_zoo = old.zoo_url == new.zoo_url and self._same(theirs, ours, "zoo_index")
        keys = asdict(old).keys() - _NO_PART_IN_A_RESULT - _COMPARED_APART
        self._same_keys = self.same_runtime and all(getattr(old, key) == getattr(new, key) for key in keys)
        self._old, self._new = self._rules(theirs), self._rules(ours)
        while self._old and self._new and self._same_rule(self._old[-1], self._new[-1]):
            del self._old[-1], self._new[-1]
        while self._old and self._new and self._same_rule(self._old[0], self._new[0]):
            del self._old[0], self._new[0]

    def hold_for(self, model_id: str) -> bool:
        if not self._same_keys:
            return False
        old, new = ([rule for rule in rules if matcher(rule.match)(model_id)] for rules in (self._old, self._new))
        return len(old) == len(new) and all(map(self._same_rule, old, new))

    def _same(self, theirs: Side, ours: Side, key: str) -> bool:
        old, new = theirs.file_of(key), ours.file_of(key)
        if old and new:
            return self._contents.same(old, new)
        return bool(getattr(theirs.options.config, key) == getattr(ours.options.config, key))

    def _rules(self, side: Side) -> list[Rule]:
        rules = (replace(rule, **_NO_PART_IN_A_RULE) for rule in side.placed.config.model)
        return [rule for rule in rules if rule != Rule(match=rule.match, device=rule.device)]

    def _same_rule(self, old: Rule, new: Rule) -> bool:
        if replace(old, inputs={}) != replace(new, inputs={}) or old.inputs.keys() != new.inputs.keys():
            return False
        for name, before in old.inputs.items():
            after = new.inputs[name]
            if before.file and after.file and before.file.endswith(".npy") and after.file.endswith(".npy"):
                before = replace(before, file=after.file) if self._contents.same(before.file, after.file) else before
            if before != after:
                return False
        return True
