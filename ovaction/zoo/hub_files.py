"""A Hugging Face repo's files, by name alone."""

import glob
import os
import posixpath
import re
from collections import defaultdict

from ovaction.models import weights_of_ir
from ovaction.zoo import layout

# Only its keys tell whether an .npz is test data, but one with another name may be gigabytes of weights.
_LIKELY_DATA = re.compile(r"(?<![a-z])io(?![a-z])|test|data|input|output|expected|golden|reference", re.IGNORECASE)
_DATA_SUFFIXES = (".pb", ".npz", ".npy")


class RepoFiles:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.all = frozenset(names)
        self.below: dict[str, list[str]] = defaultdict(list)  # by folder, the paths from there, without hidden ones
        self._children: dict[str, set[str]] = defaultdict(set)  # by folder, the names that may concern test data
        for name in sorted(names):
            parts = name.split("/")
            for depth in reversed(range(len(parts))):
                child = parts[depth]
                if layout.is_hidden(child):
                    break
                folder = "/".join(parts[:depth])
                self.below[folder].append("/".join(parts[depth:]))
                if layout.may_be_data(child) or layout.is_tolerance_file(child) or layout.is_own_data_folder(child):
                    self._children[folder].add(child)

    def inside(self, folder: str) -> list[str]:
        return [posixpath.join(folder, path) for path in self.below.get(folder, ())]

    def is_ir(self, name: str) -> bool:
        return layout.may_be_ir(name) and weights_of_ir(name) in self.all

    def test_data(self, model: str) -> list[str]:
        folder, name = posixpath.split(model)
        children = self._children[folder]
        own = [child for child in children if child.lower() == layout.own_data_folder(name).lower()]
        whole = own or list(filter(layout.is_data_name, children))
        data = [file for child in whole for file in self._files_at(posixpath.join(folder, child))]
        for child in children:
            path = posixpath.join(folder, child)
            if layout.LOOSE_FOLDER.fullmatch(child) and not own:
                data += self._in_loose_folder(path)
            elif layout.is_npz(child) and not layout.is_data_name(child):
                is_likely = _LIKELY_DATA.search(child) or child.startswith(os.path.splitext(name)[0])
                data += [path] if is_likely and path in self.all else []
        tolerances = [posixpath.join(folder, child) for child in children if layout.is_tolerance_file(child)]
        return data and data + [path for path in tolerances if path in self.all]

    def samples(self, model: str, pattern: str) -> list[str]:
        from_top = posixpath.join(glob.escape(posixpath.dirname(model)), pattern)
        return [name for name in self.all if layout.is_npz(name) and layout.matches_glob(name, from_top)]

    def _files_at(self, path: str) -> list[str]:
        return [path] if path in self.all else self.inside(path)

    def _in_loose_folder(self, folder: str) -> list[str]:
        """All of it if it holds tensors, whose external data may have any name; it may as well be a set of images."""
        files = self.inside(folder)
        return files if any(file.lower().endswith(_DATA_SUFFIXES) for file in files) else []
