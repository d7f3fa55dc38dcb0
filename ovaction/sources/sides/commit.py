"""Makes a commit the other side: its config, and its version of each source, without what would only be repeated."""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from ovaction.config.globs import split_glob
from ovaction.config.options import Options, overlay
from ovaction.config.schema import DEFAULT_CONFIG, Config, load_config
from ovaction.containment import is_inside
from ovaction.errors import ConfigError
from ovaction.sources import layout
from ovaction.sources.discover.side_files import has_side_files_above, is_module, may_be_side_file
from ovaction.sources.git.contents import GitContents
from ovaction.sources.git.mirror import Mirror
from ovaction.sources.git.repository import checkout_of, index_of
from ovaction.sources.git.revision import Revision, SideError
from ovaction.sources.sides.side import Side


class Survey:
    """Sorts the subfolders of a commit's folder. Those at or below a model's folder are never set apart."""

    def __init__(self, revision: Revision, contents: GitContents) -> None:
        self._revision, self._contents = revision, contents
        self.same: set[str] = set()  # the working folder has the same files there; paths from the top
        self.without_models: set[str] = set()

    def add(self, folder: str) -> None:
        if any(layout.may_be_model(name) or layout.may_be_ir(name) for name in self._revision.entries(folder)):
            return
        has_same_lists = self._has_same_lists(folder)
        for name, entry in self._revision.entries(folder).items():
            path = posixpath.join(folder, name)
            if entry.kind != "folder" or layout.is_hidden(name) or is_module(name):
                continue
            if not self._may_hold_models(path):
                self.without_models.add(path)
            elif has_same_lists and not has_side_files_above(path) and self._is_same(path):
                self.same.add(path)
            else:
                self.add(path)

    def is_plain(self, folder: str) -> bool:
        """With no link below it, nothing in one subfolder can depend on another."""
        for name, entry in self._revision.entries(folder).items():
            if layout.is_hidden(name):
                continue
            if entry.kind == "link" or (entry.kind == "folder" and not self.is_plain(posixpath.join(folder, name))):
                return False
        return True

    def holds_onnx(self, folder: str) -> bool:
        for name, entry in self._revision.entries(folder).items():
            if layout.is_hidden(name):
                continue
            if self.holds_onnx(posixpath.join(folder, name)) if entry.kind == "folder" else layout.is_surely_onnx(name):
                return True
        return False

    def _has_same_lists(self, folder: str) -> bool:
        """Whether the lists of classes that the models one folder down may use are the same on both sides."""
        entries, working = self._revision.entries(folder), os.path.join(self._revision.checkout, folder)
        names = filter(layout.may_name_classes, {*entries, *(entry.name for entry in _scan(working))})
        return all(
            name in entries and str(entries[name].id) in self._contents.hashes_on_disk(os.path.join(working, name))
            for name in names
        )

    def _may_hold_models(self, folder: str) -> bool:
        if layout.models_among(self._revision.entries(folder)):
            return True
        for name, entry in self._revision.entries(folder).items():
            if entry.kind == "submodule" or layout.may_be_model(name):
                return True
            if entry.kind == "folder" and self._may_hold_models(f"{folder}/{name}"):
                return True
        return False

    def _is_same(self, folder: str) -> bool:
        entries, working = self._revision.entries(folder), f"{self._revision.checkout}/{folder}"
        if os.path.islink(working):
            return False
        found = _scan(working)
        if {entry.name for entry in found} != entries.keys():
            return False
        for entry in found:
            kind, blob = entries[entry.name]
            if kind == "folder":
                same = self._is_same(f"{folder}/{entry.name}")
            else:
                same = (
                    kind == "file" and not entry.is_symlink() and str(blob) in self._contents.hashes_on_disk(entry.path)
                )
            if not same:
                return False
        return True


def _holds_pointers(folder: str, contents: GitContents, ignored: Collection[str], below_model: bool) -> bool:
    """Whether a file in the working folder that may be a model's is a Git LFS pointer."""
    entries = [entry for entry in _scan(folder) if not layout.is_hidden(entry.name) and entry.path not in ignored]
    below_model = below_model or any(layout.may_be_model(one.name) or layout.may_be_ir(one.name) for one in entries)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if _holds_pointers(entry.path, contents, ignored, below_model or is_module(entry.name)):
                return True
        elif (below_model or _may_serve_models(entry.name)) and contents.is_pointer(entry.path):
            return True
    return False


def _may_serve_models(name: str) -> bool:
    """For a file or a folder above a model."""
    return may_be_side_file(name) or is_module(name) or layout.may_name_classes(name)


def _holds_onnx(folder: str) -> bool:
    entries = (entry for entry in _scan(folder) if not layout.is_hidden(entry.name))
    return any(
        _holds_onnx(entry.path) if entry.is_dir(follow_symlinks=False) else layout.is_surely_onnx(entry.name)
        for entry in entries
    )


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as scan:
            return list(scan)
    except OSError:
        return []  # discovery says what is wrong with it


def checkout_for(side: Side) -> str:
    """The repository of the working folder, unless the models and the config all lie in another."""
    config = [os.path.realpath(side.options.config_path)] if side.options.config_path else []
    places = [*(os.path.realpath(source.path) for source in side.local.values()), *config]
    here = checkout_of(".")
    if here and any(is_inside(place, here) for place in places):
        return here
    found = next(filter(None, map(checkout_of, places)), here)
    if not found:
        raise SideError(
            f"Can't compare with {side.options.config.against}: {os.getcwd()} is in no git repository, nor are the "
            "models. Run this in a clone, or name a folder that holds the earlier models."
        )
    return found


def options_at(mirror: Mirror, ours: Options) -> Options:
    """The commit's config under this run's flags."""
    path = ours.config_path or DEFAULT_CONFIG
    file = mirror.file_for(os.path.abspath(path))
    config = Config()
    try:
        if os.path.exists(file):
            config = load_config(Path(file))
    except ConfigError as error:
        # Not exit code 2, or the change that mends it could never land.
        problem = str(error).replace(file, str(path))
        mirror.notes.append(f"The config of {mirror.revision.label} can't be used, so it has the defaults. {problem}")
    config = replace(overlay(config, ours.flags), cache_dir=str(ours.cache_dir), jobs=ours.config.jobs, against=None)
    return replace(ours, config=config, config_path=path)


def has_pointers(side: Side, checkout: str, contents: GitContents) -> bool:
    """Whether the checkout was made without Git LFS."""
    places = [*(source.path for source in side.local.values()), *side.named_files]
    # A model that is named alone may be in git itself, and its weights in Git LFS.
    places += [os.path.dirname(source.path) for source in side.local.values() if os.path.isfile(source.path)]
    for folder in list(places):
        while has_side_files_above(folder):
            folder = os.path.dirname(folder)
            places += [entry.path for entry in _scan(folder) if _may_serve_models(entry.name)]
    if side.options.samples:
        places.append(split_glob(side.options.samples)[0])
    ignored = set(side.ignored)
    return any(
        _holds_pointers(path, contents, ignored, side.has_far_files)
        if os.path.isdir(path)
        else contents.is_pointer(path)
        for path in map(os.path.realpath, places)
        if is_inside(path, checkout)
    )


def earlier_place(source: str, theirs: Side) -> str | None:
    """Of a source that was renamed. The commit's models that are gone from the working folder tell, if clearly."""
    assert theirs.mirror
    revision = theirs.mirror.revision
    known = [os.path.realpath(other.path) for other in theirs.local.values()]
    paths = set(_models_in(revision, "", layout.is_archive(source)))
    if os.path.exists(f"{revision.checkout}/.git/info/sparse-checkout"):
        paths.difference_update(index_of(revision.checkout) or ())  # these are only left out
    files = (os.path.join(revision.checkout, path) for path in paths)
    gone = [file for file in files if not os.path.lexists(file) and not any(is_inside(file, one) for one in known)]
    if not os.path.isdir(source):
        places = [file for file in gone if os.path.basename(file) == os.path.basename(source)] or gone
        return places[0] if len(places) == 1 else None
    folders = [(file, folder) for file in map(Path, gone) for folder in file.parents]
    votes = Counter(str(folder) for file, folder in folders if Path(source, file.relative_to(folder)).exists())
    places = [
        folder for folder in votes if votes[folder] == max(votes.values()) and is_inside(folder, revision.checkout)
    ]
    if len(places) == 1:
        return places[0]
    common = os.path.commonpath(map(os.path.dirname, gone)) if gone else None
    return common if common and not os.path.lexists(common) else None


def _models_in(revision: Revision, folder: str, archives: bool) -> Iterator[str]:
    entries = {name: entry for name, entry in revision.entries(folder).items() if not layout.is_hidden(name)}
    files = {name for name, entry in entries.items() if entry.kind != "folder"}
    for name in filter(layout.is_archive, files) if archives else layout.models_among(files):
        yield posixpath.join(folder, name)
    for name in entries.keys() - files:
        yield from _models_in(revision, posixpath.join(folder, name), archives)


def leave_out_same_folders(theirs: Side, ours: Side, contents: GitContents) -> set[str]:
    """Spares the mirror the folders that it would only repeat, and gives their paths on our side."""
    assert theirs.mirror
    revision, sources = theirs.mirror.revision, set(theirs.local.values())
    has_irs = "ir" in (*theirs.options.config.formats, *ours.options.config.formats)
    if sources != set(ours.local.values()) or theirs.has_far_files or ours.has_far_files or has_irs:
        return set()
    paths = [os.path.realpath(source.path) for source in sources]
    if sum(is_inside(path, other) for path in paths for other in paths) > len(paths):
        return set()
    survey, same = Survey(revision, contents), set[str]()
    folders = {source: _folder_in(revision, source.path) for source in sources}
    if not all(folder is not None and survey.is_plain(folder) for folder in folders.values()):
        return set()
    for source, folder in folders.items():
        if not (survey.holds_onnx(folder or "") and _holds_onnx(source.path)):
            continue  # its models may be IRs
        theirs.holding_onnx.add(source.path)
        known, top = set(survey.same), ours.path_for(source.path)
        survey.add(folder or "")
        same.update(f"{top}/{path.removeprefix(f'{folder}/')}" for path in survey.same - known)
    theirs.mirror.left_out.update(f"{theirs.mirror.top}/{path}" for path in survey.same | survey.without_models)
    return same


def _folder_in(revision: Revision, path: str) -> str | None:
    """The path from the top, if it is a folder on both sides with no link on the way."""
    if not (os.path.isdir(path) and os.path.realpath(path) == path and is_inside(path, revision.checkout)):
        return None
    parts = Path(path).relative_to(revision.checkout).parts
    for depth, name in enumerate(parts):
        entry = revision.entries("/".join(parts[:depth])).get(name)
        if not entry or entry.kind != "folder":
            return None
    return "/".join(parts)
