"""Gathers both sides of `against`, and pairs the models that differ."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from ovaction.cache.store import Store
from ovaction.config.options import Options
from ovaction.config.plan import Plan, plan_for, ruled, with_samples, with_side_files
from ovaction.containment import is_inside
from ovaction.errors import ConfigError, SourceError
from ovaction.models import Model
from ovaction.records.runs import Weakening
from ovaction.reports.progress import Progress
from ovaction.run.gathering import Zoo, gather, plan_zoo, with_sources
from ovaction.run.neighbours import Neighbours
from ovaction.run.resources import RunResources
from ovaction.sources.git.contents import GitContents
from ovaction.sources.git.revision import Revision, SideError
from ovaction.sources.sides.gaps import CommitGaps, Gaps
from ovaction.sources.sides.opening import Sides, open_commit, open_source
from ovaction.sources.sides.sameness import Sameness
from ovaction.sources.sides.side import Side
from ovaction.sources.sides.successors import (
    find_moves,
    find_successors,
    is_archived,
    named_predecessors,
    served_predecessors,
    versioned_predecessors,
)
from ovaction.sources.source import Source
from ovaction.text import first_few, one_line


@dataclass
class OtherSide:
    label: str  # in words
    options: Options  # its config and its OpenVINO
    ids: list[str] = field(default_factory=list)  # before filters and shards
    plans: dict[str, Plan] = field(default_factory=dict)  # by our id, of the models that differ
    unchanged: dict[str, str] = field(default_factory=dict)  # our id, and theirs
    removed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # of models for which nothing could be compared
    weakened: list[Weakening] = field(default_factory=list)  # by how models are paired
    own_config: bool = False  # that of a commit; any other side shares ours


def gather_both(resources: RunResources, progress: Progress, base: Revision | None = None) -> tuple[Zoo, OtherSide]:
    """Until `resources` closes, each plan has its files on disk, unless it is skipped or unchanged."""
    options, against = resources.options, str(resources.options.config.against)
    if against.startswith("openvino:"):
        return _on_two_releases(resources, progress, against.removeprefix("openvino:"))
    if against == "base" and not base:
        raise ConfigError(
            'against = "base" works only in the GitHub Action, which knows the base of a pull request. '
            "Here, name the branch: --against git:origin/main. For a folder of that name, write ./base."
        )
    contents = GitContents(progress.downloading)

    def make_side(options: Options, sources: Sequence[str]) -> Side:
        return Side(options, sources, resources.list_external_data, progress.downloading)

    try:
        if base or against.startswith("git:"):
            scratch = os.path.realpath(resources.enter_context(Store(options.cache_dir).scratch()))
            sides = open_commit(options, make_side, contents, scratch, base)
        else:
            sides = open_source(options, make_side, contents)
        resources.options = _with_wheel(sides.ours)
        if options.diff:
            resources.warm_up()  # its two files are sure to differ
        return _Pairing(sides, contents, resources).gather()
    except RecursionError:
        raise SideError("The sources hold folders that are hundreds deep, too many to compare. Flatten them.") from None
    except OSError as error:
        if isinstance(error, SourceError):
            raise
        raise SideError(
            f"Can't lay out the other side in the cache: {error}. If the disk is full, make room with "
            "`ovaction cache --prune`, or choose another folder with --cache-dir."
        ) from None


def _on_two_releases(resources: RunResources, progress: Progress, release: str) -> tuple[Zoo, OtherSide]:
    options = resources.options
    if not release:
        raise ConfigError('"openvino:" names no release. Write it like openvino:2025.4.1.')
    is_wheel = release.endswith(".whl")
    wanted = os.path.abspath(options.folder_of("against") / release) if is_wheel else release
    theirs = replace(options, config=replace(options.config, openvino=wanted, against=None))
    zoo = gather(resources, progress)
    plans = {plan.model.id: plan for plan in zoo.plans if not plan.skip}
    return zoo, OtherSide(f"OpenVINO {os.path.basename(release)}", theirs, zoo.ids, plans)


def _with_wheel(side: Side) -> Options:
    """Its options, with a wheel of OpenVINO where the wheel's content really is."""
    wheel = side.file_of("openvino")
    if not (wheel and side.mirror and wheel.startswith(side.mirror.top)):
        return side.options
    return replace(side.options, config=replace(side.options.config, openvino=wheel))


@contextmanager
def _on_the_other_side(label: str) -> Iterator[None]:
    try:
        yield
    except SideError:
        raise
    except SourceError as error:
        raise SideError(f"The other side, {label}, can't be had. {error}") from None


class _Pairing:
    def __init__(self, sides: Sides, contents: GitContents, resources: RunResources) -> None:
        self._sides, self._contents = sides, contents
        self._theirs, self._ours = sides.theirs, sides.ours
        self._sameness = Sameness(sides.theirs, sides.ours, contents, resources.list_external_data)
        mirror = sides.theirs.mirror
        self._gaps = CommitGaps(sides, self._sameness, mirror) if mirror else Gaps(sides, self._sameness)
        self._other = OtherSide(sides.label, _with_wheel(sides.theirs), notes=sides.notes, alerts=sides.alerts)
        self._other.own_config = mirror is not None
        self._neighbours = Neighbours(sides, self._sameness, self._gaps, contents)
        self._untested: set[str] = set()  # ids that are no models by the other side's `formats`

    def gather(self) -> tuple[Zoo, OtherSide]:
        ours, theirs, other = self._ours, self._theirs, self._other
        our_local = ours.fetch_local(list(ours.local))
        with _on_the_other_side(other.label):
            their_local = theirs.fetch_local(self._sides.their_local)
        shared = ours.fetch(self._sides.shared_remote, self._needs_shared)
        own = ours.fetch((spec for spec in ours.remote if spec not in self._sides.shared_remote), ours.options.wants)
        sources = [*our_local, *shared, *own]
        our_models = ours.find_models(sources)
        if our_models.idle_irs and not ours.options.config.formats:
            irs = self._irs_to_judge(our_models.idle_irs, sources, [*their_local, *shared])
            our_models = ours.find_models(sources, more_irs=irs) if irs else our_models
        zoo = plan_zoo(sources, our_models, ours.placed)
        zoo.working_folder = ours.path_for(os.getcwd())

        with _on_the_other_side(other.label):
            found = self._find_theirs(zoo, [*their_local, *shared])
        self._gaps.check_sources()
        self._pair(zoo, found)
        running = [plan for plan in zoo.plans if not plan.skip and plan.model.id not in other.unchanged]
        self._gaps.check_unpaired([plan.model for plan in running if plan.model.id not in other.plans])
        self._sameness.fill([*running, *other.plans.values()])
        for plan in running:
            if plan.model.id in other.plans and not plan.model.refusal:
                self._gaps.check_pair(other.plans[plan.model.id].model, plan.model)
        other.alerts += self._neighbours.alerts(zoo.found)
        self._add_undownloaded(zoo)
        other.notes += [note for side in (theirs, ours) if side.mirror for note in side.mirror.notes]
        return zoo, other

    def _needs_shared(self, model_id: str) -> bool:
        options = self._ours.options
        is_replaced = any(rule.replaces == model_id for rule in options.config.model)
        return is_replaced or (options.wants(model_id) and not self._same_rules(model_id))

    def _find_theirs(self, zoo: Zoo, sources: list[Source]) -> dict[str, Model]:
        """Downloads what has a partner here, and what is gone only if it may have a successor."""
        needed = {plan.model.id for plan in zoo.plans}
        found = self._discover_theirs(zoo, sources, needed)
        if needed - set(self._other.ids):
            gone = filter(self._theirs.options.selects, set(self._other.ids) - set(zoo.ids))
            needed |= {*gone, *self._named_predecessors(zoo).values()}
        opened = self._newly_opened(zoo, found)
        if opened or needed.intersection(self._other.ids) - found.keys():
            found = self._discover_theirs(zoo, sources, needed, opened)
        if not self._other.ids and not self._theirs.mirror:
            label = self._other.label
            raise SideError(f"No ONNX model or IR was found in {label}. Name the folder of the earlier models.")
        return found

    def _discover_theirs(
        self, zoo: Zoo, sources: list[Source], needed: set[str], more_roots: Sequence[str] = ()
    ) -> dict[str, Model]:
        theirs = self._theirs
        remote = theirs.fetch(self._sides.their_remote, needed.__contains__)
        models = theirs.find_models([*sources, *remote], more_roots).models
        # An IR that only now counts as a model may have been there all along.
        if irs := {model.id for model in zoo.found if model.is_ir} - {model.id for model in models}:
            models += [model for model in theirs.find_irs([*sources, *remote], more_roots) if model.id in irs]
            self._untested = irs
        models += [model for model in zoo.found if self._is_in_same_folder(os.path.dirname(model.path))]
        unfetched = [model_id for source in (*sources, *remote) for model_id in source.unfetched]
        self._other.ids = sorted({*(model.id for model in models), *unfetched})
        self._other.notes += [note for source in remote for note in source.notes]
        return {model.id: model for model in models}

    def _irs_to_judge(self, idle: Sequence[str], sources: list[Source], their_sources: list[Source]) -> set[str]:
        """Of the IRs beside ONNX models, those that have changed, and those that are models on the other side."""
        ours = {model.id: model for model in self._ours.find_irs(sources)}
        self._gaps.check_unseen(path for name in ours.keys() & set(idle) for path in ours[name].files)
        with _on_the_other_side(self._other.label):
            their_sources = [*their_sources, *self._theirs.fetch(self._sides.their_remote, set(idle).__contains__)]
            tested = {model.id for model in self._theirs.find_models(their_sources).models}
            theirs = {model.id: model for model in self._theirs.find_irs(their_sources)}
        in_both = ours.keys() & theirs.keys() & set(idle)
        return {name for name in in_both if name in tested or not self._sameness.same_files(theirs[name], ours[name])}

    def _newly_opened(self, zoo: Zoo, found: dict[str, Model]) -> list[str]:
        """Where those of a commit's links lead that left its sources, and that this change mends."""
        mirror = self._theirs.mirror
        refused = {model.id for model in zoo.found if model.refusal}
        mended = [model for model in found.values() if model.refusal and model.id not in refused]
        targets = [os.path.realpath(path) for model in mended for path in (model.path, *model.weights)]
        return [target for target in targets if mirror and is_inside(target, mirror.top)]

    def _is_in_same_folder(self, folder: str) -> bool:
        while folder and folder not in self._sides.same_folders:
            folder = folder.rpartition("/")[0]
        return bool(folder)

    def _pair(self, zoo: Zoo, found: dict[str, Model]) -> None:
        """Sorts out those of our models that are unchanged, and gives the other side's plan to those that differ."""
        theirs, other = self._theirs, self._other
        gone, added = self._unpaired(zoo, found)
        partners = {model.id: found[model.id] for model in zoo.found if model.id in found}
        partners |= self._predecessors(zoo, found, gone, added)
        kept = {*zoo.ids, *(model.id for model in partners.values()), *self._named_predecessors(zoo).values()}
        # Another format lays an encoder-decoder out in other parts.
        converted = (old for new in zoo.found if (old := partners.get(new.id)) and old.is_ir != new.is_ir)
        parts = {path for old in converted for path in old.parts.values()}
        kept |= {model.id for model in found.values() if model.path in parts}
        other.removed = [id for id in other.ids if id not in kept and theirs.options.wants(id)]
        pairs = []
        for new in zoo.plans:
            model_id, old = new.model.id, partners.get(new.model.id)
            if old and old.refusal and old.refusal.reason == "external-data-escapes" and not new.skip:
                self._gaps.check_links(old, new.model)
            if old and old.path == new.model.path and not new.model.original and self._same_rules(model_id):
                other.unchanged[model_id] = old.id
            elif old and (new.model.refusal or not old.refusal):
                pairs.append((self._their_plan(old, found, new), new))
        planned = [plan.model for pair in pairs for plan in pair]
        self._sameness.know([*found.values(), *zoo.found, *planned], unpaired=[*gone, *added])
        plans = {plan.model.id: plan for plan in zoo.plans}
        for before, new in pairs:
            if not new.skip:
                before, new = self._neighbours.with_inferred_files(before, new)
                plans[new.model.id] = new
            if not (self._sides.rules.same_runtime and self._sameness.holds(before, new)):
                if not new.skip:
                    other.plans[new.model.id] = before
            elif new.skip or self._was_tested(before.model.id):
                other.unchanged[new.model.id] = before.model.id
        for model_id in plans.keys() - other.plans.keys() - other.unchanged.keys():
            plans[model_id] = self._neighbours.of_new_model(plans[model_id])
        zoo.plans = list(plans.values())

    def _was_tested(self, their_id: str) -> bool:
        """If not, the other side shows nothing, and the same model runs as a new one."""
        options = self._theirs.options
        return options.selects(their_id) and not ruled("skip", their_id, options) and their_id not in self._untested

    def _their_plan(self, model: Model, found: dict[str, Model], ours: Plan) -> Plan:
        plan = replace(plan_for(model, self._theirs.placed), skip=ours.skip)
        # What our rules call a side file was one there too, so an edit of it doesn't pass as "added".
        if more := tuple(glob for glob in ours.side_files if glob not in plan.side_files):
            plan = replace(plan, model=with_side_files(replace(plan, side_files=more), self._theirs.placed).model)
        if model.id != ours.model.id and ours.samples and not plan.samples:
            # A rule that names only the successor must not set the predecessor's samples aside.
            settings = replace(plan.settings, labels=ours.settings.labels, preprocess=ours.settings.preprocess)
            plan = with_samples(replace(plan, samples=ours.samples, settings=settings), self._theirs.placed)
        try:
            return with_sources([plan], list(found.values()), self._theirs.placed)[0] if plan.derived_from else plan
        except ConfigError as error:
            # Not exit code 2, or the change that mends the rule could never land.
            self._other.notes.append(f"In {self._other.label}: {error}")
            return replace(plan, derived_from=None)

    def _unpaired(self, zoo: Zoo, found: dict[str, Model]) -> tuple[list[Model], list[Model]]:
        """Theirs and ours. Over all shards, so that each comes to the same answer."""
        our_ids, their_ids = set(zoo.ids), set(self._other.ids)
        gone = [model for model in found.values() if model.id not in our_ids and self._theirs.options.selects(model.id)]
        added = [model for model in zoo.found if model.id not in their_ids and self._ours.options.selects(model.id)]
        return gone, added

    def _named_predecessors(self, zoo: Zoo) -> dict[str, str]:
        their_ids, options = self._other.ids, self._ours.options
        new_ids = list(filter(options.selects, set(zoo.ids).difference(their_ids)))
        return versioned_predecessors(new_ids, their_ids) | named_predecessors(zoo.ids, their_ids, options)

    def _predecessors(
        self, zoo: Zoo, found: dict[str, Model], gone: list[Model], added: list[Model]
    ) -> dict[str, Model]:
        """For the models whose ids are new, by the surest evidence first."""
        if len(zoo.ids) == len(self._other.ids) == len(gone) == len(added) == 1:
            return {added[0].id: gone[0]}
        paired = {new: found[old] for new, old in self._named_predecessors(zoo).items() if old in found}
        self._note_chosen(paired, gone, added)

        def the_rest() -> tuple[list[Model], list[Model]]:
            # A model that went into an archive may have a successor too.
            taken = {model.id for new, model in paired.items() if not is_archived(new) or is_archived(model.id)}
            before = [model for model in gone if model.id not in taken and not model.refusal]
            return before, [model for model in added if model.id not in paired and not model.refusal]

        paired |= find_moves([model for model in gone if not model.refusal], the_rest()[1], self._contents)
        successors = find_successors(*the_rest(), self._contents)
        for new, candidates in successors.doubtful.items():
            if self._ours.options.wants(new):
                doubt = f'Nothing was compared for "{new}", which is new and may succeed {first_few(candidates, 3)}.'
                self._other.alerts.append(f"{one_line(doubt)} If it does, name the one in a rule's `replaces`.")
        return paired | successors.certain

    def _note_chosen(self, paired: dict[str, Model], gone: list[Model], added: list[Model]) -> None:
        """Where `replaces` takes a model away from the one that it would have been compared with."""
        chosen = [new for new in paired if ruled("replaces", new, self._ours.options)]
        if not chosen:
            return
        taken = {model.id for model in paired.values()}
        free = [model for model in gone if model.id not in taken and not model.refusal]
        open_ones = [model for model in added if (model.id in chosen or model.id not in paired) and not model.refusal]
        found = {new: old.id for new, old in find_successors(free, open_ones, self._contents).certain.items()}
        for by_number in (versioned_predecessors, served_predecessors):
            found |= by_number([model.id for model in added], self._other.ids)
        for new in filter(self._ours.options.wants, chosen):
            if found.get(new, paired[new].id) != paired[new].id:
                detail = f'`replaces` compares it with "{paired[new].id}", in place of "{found[new]}".'
                self._other.weakened.append(Weakening("changed reference", new, one_line(detail)))

    def _add_undownloaded(self, zoo: Zoo) -> None:
        for model_id in filter(self._ours.options.wants, zoo.unfetched):
            zoo.plans.append(plan_for(Model(model_id, f"{os.devnull}/{model_id}", downloaded=True), self._ours.placed))
            self._other.unchanged[model_id] = model_id
        zoo.plans.sort(key=lambda plan: plan.model.id)

    def _same_rules(self, model_id: str) -> bool:
        return self._theirs.options.selects(model_id) and self._sides.rules.hold_for(model_id)
