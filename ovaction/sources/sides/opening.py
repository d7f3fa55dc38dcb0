"""Opens the two sides that `against` names, as far as their sources and the rules that they share."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ovaction.config.options import Options
from ovaction.config.settings import ComparisonLimits, ResultSettings, Rule
from ovaction.containment import is_inside
from ovaction.sources.fetch.fetching import redact
from ovaction.sources.git.contents import GitContents
from ovaction.sources.git.mirror import Mirror
from ovaction.sources.git.repository import merge_base
from ovaction.sources.git.revision import Revision, SideError, WorkingFolder
from ovaction.sources.sides.commit import checkout_for, earlier_place, has_pointers, leave_out_same_folders, options_at
from ovaction.sources.sides.side import Side

_RESULT_KEYS = (*ResultSettings.__struct_fields__, "presets")
# These only judge a result.
_UNSET = dict.fromkeys(("xfail", "accept", "reason", "replaces", *ComparisonLimits.__struct_fields__))


class SharedRules:
    def __init__(self, theirs: Side, ours: Side, contents: GitContents) -> None:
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
        if new.scorer and new.scorer == old.scorer:
            before_and_after = (side.placed.file_from_config(new.scorer) for side in (self._theirs, self._ours))
            if not self._contents.same(*before_and_after):
                return False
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


MakeSide = Callable[[Options, Sequence[str]], Side]


@dataclass
class Sides:
    label: str
    theirs: Side
    ours: Side
    rules: SharedRules
    their_local: list[str]  # the sources, as the user wrote them
    their_remote: list[str]
    shared_remote: list[str] = field(default_factory=list)
    same_folders: set[str] = field(default_factory=set)  # ours, whose models are theirs too
    notes: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # of models for which nothing could be compared


def open_source(options: Options, make_side: MakeSide, contents: GitContents) -> Sides:
    source = str(options.config.against)
    flags = {key: value for key, value in options.flags.items() if key != "sources"}
    if "against" in options.flags:
        flags["sources"] = [source]  # so that its path starts from the working folder
    config = replace(options.config, sources=(source,), against=None)
    theirs = make_side(replace(options, config=config, flags=flags), [source])
    ours = make_side(options, options.sources)
    for local in theirs.local.values():
        if not os.path.exists(local.path):
            raise SideError(
                f"The other side, {local.path}, isn't there. Name a folder, or a git revision as git:{source}."
            )
    theirs.place(None)
    ours.place(None)
    return Sides(redact(source), theirs, ours, SharedRules(theirs, ours, contents), list(theirs.local), theirs.remote)


def open_commit(
    options: Options, make_side: MakeSide, contents: GitContents, scratch: str, base: Revision | None
) -> Sides:
    ours = make_side(options, options.sources)
    revision = base or merge_base(checkout_for(ours), str(options.config.against).removeprefix("git:"))
    contents.algorithm = "sha256" if len(revision.commit) == 64 else "sha1"
    mirror = Mirror(revision, f"{scratch}/theirs", contents)
    if has_pointers(ours, revision.checkout, contents):
        ours.place(Mirror(WorkingFolder(revision, ours.ignored), f"{scratch}/ours", contents))
    else:
        ours.place(None)
    their_flags = options
    if ours.remote and "sources" in options.flags:
        from ovaction.sources.workflows import with_earlier_urls  # YAML is slow to import

        their_flags = with_earlier_urls(options, ours.remote, mirror)
    before = options_at(mirror, their_flags)
    # Where the config is new, the folders that it names may not be.
    theirs = make_side(before, before.config.sources or tuple(ours.local))
    theirs.mirror = mirror
    same_folders = leave_out_same_folders(theirs, ours, contents)
    theirs.place(mirror)
    sides = Sides(revision.label, theirs, ours, SharedRules(theirs, ours, contents), [], [], same_folders=same_folders)
    _sort_local_sources(sides, mirror)
    _sort_remote_sources(sides)
    return sides


def _sort_local_sources(sides: Sides, mirror: Mirror) -> None:
    for spec, source in sides.theirs.local.items():
        mirrored = mirror.path_for(source.path)
        real = mirror.reach(mirrored) if mirrored else source.path
        if not is_inside(real, mirror.top):
            sides.alerts.append(
                f"Nothing was compared for {spec}, which lies outside the repository, so git can't tell what it held. "
                "Put its earlier models into a folder, and name that as `against`."
            )
        elif os.path.exists(real):
            sides.their_local.append(spec)
        elif earlier := earlier_place(source.path, sides.theirs):
            sides.theirs.local[spec] = source._replace(path=earlier)
            sides.their_local.append(spec)
            sides.notes.append(f"{spec} was compared with {os.path.relpath(earlier)}, where {sides.label} has it.")
        else:
            sides.notes.append(f"{spec} is not in {sides.label}, so its models count as new.")


def _sort_remote_sources(sides: Sides) -> None:
    theirs = sides.theirs
    for spec in theirs.remote:
        is_shared = spec in sides.ours.remote and sides.rules.same_model_zoo
        (sides.shared_remote if is_shared else sides.their_remote).append(spec)
