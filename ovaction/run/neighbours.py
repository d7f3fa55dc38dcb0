"""Sorts the data files beside two versions of a model: a side file is compared, and any other that changed is named."""

import os
from collections.abc import Sequence

from ovaction.config.plan import Plan
from ovaction.models import Model
from ovaction.run.gathering import with_inferred_files
from ovaction.sources.discover.inferred import Inference, is_record, may_be_weights, unclaimed_files
from ovaction.sources.git.contents import GitContents
from ovaction.sources.sides.gaps import Gaps
from ovaction.sources.sides.opening import Sides
from ovaction.sources.sides.sameness import Sameness
from ovaction.text import first_few, one_line


class Neighbours:
    def __init__(self, sides: Sides, sameness: Sameness, gaps: Gaps, contents: GitContents) -> None:
        self._sameness, self._gaps, self._contents = sameness, gaps, contents
        self._theirs, self._ours = Inference(sides.theirs), Inference(sides.ours)
        self._uncompared: dict[str, str] = {}  # how to name each file, by its path
        self._used: set[str] = set()  # the paths that some model's test reads

    def with_inferred_files(self, old: Plan, new: Plan) -> tuple[Plan, Plan]:
        """A file is a side file on both sides if it is one on either, since an edit may make a list too short."""
        before, after = unclaimed_files(old.model), unclaimed_files(new.model)
        differing = {name for name in before | after if not self._is_same(before.get(name), after.get(name))}
        inferred: set[str] = set()
        # Inferring may download a model, which one that is unchanged must not cost.
        if differing or ((before or after) and not self._sameness.holds(old, new)):
            inferred = self._theirs.side_files_of(old.model) | self._ours.side_files_of(new.model)
        # Folders of other names needn't hold the same files, and a download has only some.
        is_same_place = old.model.id == new.model.id and not new.model.downloaded
        for name in differing - inferred:
            if name in before and name in after:
                self._note_uncompared(after[name], new.model)
            elif name in before and is_same_place and not name.startswith("../"):
                self._note_uncompared(before[name], old.model)
            elif name in after and not is_record(name):
                self._gaps.check_unseen([after[name]])
        old, new = with_inferred_files(old, inferred), with_inferred_files(new, inferred)
        for model in (old.model, new.model):
            self._used.update(model.files, model.listed_samples, model.label_files, model.side_files.values())
            if any(map(may_be_weights, differing - inferred)) and not model.refusal:
                self._contents.fill([model.path])
                self._used.update(self._sameness.weights_of(model))
        return old, new

    def of_new_model(self, plan: Plan) -> Plan:
        return with_inferred_files(plan, () if plan.skip else self._ours.side_files_of(plan.model))

    def alerts(self, models: Sequence[Model]) -> list[str]:
        used = self._used.union(model.path for model in models)
        names = sorted({name for path, name in self._uncompared.items() if path not in used})
        if not names:
            return []
        subject = f"Changed beside a model, and not compared: {one_line(first_few(names, 10), 1000)}."
        return [f"{subject} If a model needs such a file, name it in a rule's side-files."]

    def _is_same(self, old: str | None, new: str | None) -> bool:
        return bool(old and new and self._contents.same(old, new))

    def _note_uncompared(self, path: str, model: Model) -> None:
        way = os.path.relpath(path, os.path.dirname(model.path))
        self._uncompared[path] = os.path.normpath(os.path.join(os.path.dirname(model.id), way))
