"""Finds the real inputs that `samples` names, and the files that its tables list."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ovaction.config.data_yaml import images_in, is_data_yaml, label_file_of
from ovaction.config.globs import FileSearch, split_glob
from ovaction.config.matching import has_wildcard
from ovaction.config.options import Disk
from ovaction.config.tables import rows_of
from ovaction.containment import is_hidden
from ovaction.models import IMAGE_SUFFIXES, SAMPLE_SUFFIXES, TABLE_SUFFIXES, Model
from ovaction.text import counted, first_few, one_line

_PATH_COLUMN = "file_name"
_KINDS = "Samples are images, audio, .txt, .csv, .jsonl, .npz or a data.yaml."
_LABEL_SUFFIXES = (".json", ".xml", ".png", ".txt")


class Sampled(NamedTuple):
    model: Model
    warnings: Sequence[str] = ()
    problem: str | None = None  # why no run can use them


def samples_by_rule(model: Model, pattern: str, is_scored: bool, disk: Disk) -> Sampled:
    """`is_scored`: it has labels or a scorer."""
    folder = os.path.dirname(model.path)
    search = FileSearch([os.path.realpath(folder), *model.roots], disk)
    sampled = _with_samples(model, folder, pattern, is_scored, search)
    if sampled.problem:
        return sampled
    samples = sampled.model.samples
    # Where there may be only .npz files, a run has always gone on without them.
    is_lenient = not is_scored and all(map(_is_npz, samples)) and _suffix(pattern) in ("", ".*", ".npz")
    if search.refused:
        problem = f'samples = "{pattern}" leads outside every source, where nothing is used. Move the files in.'
        if not is_lenient:
            problem += f" Or add their folder as a source. The first is {os.path.relpath(search.refused[0], folder)}."
    elif not samples and sampled.warnings:
        problem = f'samples = "{pattern}" matches only files that can\'t be read. {sampled.warnings[0]}'
    elif not samples:
        problem = f'samples = "{pattern}" matches no sample. The glob starts from the model\'s folder. {_KINDS}'
    else:
        return sampled
    return sampled._replace(warnings=[problem]) if is_lenient else sampled._replace(problem=problem)


def samples_by_flag(model: Model, pattern: str, is_scored: bool, disk: Disk) -> Sampled:
    """They may lie anywhere. A commit has its own where git holds them, so that no change can choose its judges."""
    start, rest = split_glob(os.path.expanduser(pattern))
    if os.path.isdir(os.path.join(start, rest)):
        start, rest = os.path.join(start, rest), "**/*"
    for folder in dict.fromkeys([disk.path_for(os.path.abspath(start)), os.path.abspath(start)]):
        disk.reach(folder)
        search = FileSearch([os.path.realpath(folder), disk.path_for(os.getcwd()), *model.roots], disk)
        sampled = _with_samples(replace(model, samples_folder=folder), folder, rest, is_scored, search)
        if sampled.model.samples:
            break
    if sampled.problem:
        return sampled
    if search.refused:
        outside = f'--samples "{pattern}" reaches {os.path.relpath(search.refused[0])}, which leads out of its folder.'
        return sampled._replace(problem=f"{outside} Copy the file in, or name the folder where it lies.")
    if not sampled.model.samples and sampled.warnings:
        return Sampled(
            model, problem=f'--samples "{pattern}" matches only files that can\'t be read. {sampled.warnings[0]}'
        )
    if not sampled.model.samples:
        nothing = f'--samples "{pattern}" matches no sample. The glob starts from the working folder.'
        return sampled._replace(problem=f"{nothing} {_KINDS}")
    return sampled


def with_label_files(model: Model, labels: str | None, by_flag: bool, disk: Disk) -> Model:
    """Where `labels` is a path, which starts where the glob of the samples does."""
    if labels is None or labels == "folder" or not model.samples or (is_data_yaml(labels) and model.label_files):
        return model
    starts = [disk.path_for(os.getcwd()), os.getcwd()] if by_flag else [os.path.dirname(model.path)]
    for start in dict.fromkeys(starts):
        path = os.path.normpath(os.path.join(start, os.path.expanduser(labels) if by_flag else labels))
        # As with samples, a flag may name any place.
        roots = [os.path.realpath(os.path.dirname(path) if by_flag else start), *model.roots]
        search = FileSearch(roots, disk)
        if not search.allows(path):
            continue
        disk.reach(path)
        files = list(filter(os.path.isfile, [path]))
        if os.path.isdir(path):
            files = labels_among(search.matches(path, "**/*"), model.samples)
        elif files and is_data_yaml(path):
            files += _label_files_of(model.samples, search)
        if files:
            taken = set(files)
            samples = tuple(sample for sample in model.samples if sample not in taken) or model.samples
            return replace(model, label_files=tuple(files), samples=samples)
    return model


def labels_among(files: Sequence[str], samples: Sequence[str]) -> list[str]:
    """Those of a folder that are of its most common kind of labels. The samples themselves may lie there too."""
    images = {path for path in samples if _suffix(path) in IMAGE_SUFFIXES}
    files = [path for path in files if path not in images] if images.issubset(files) else files
    counts = Counter(map(_suffix, files))
    usual = max(_LABEL_SUFFIXES, key=counts.__getitem__)
    return [path for path in files if _suffix(path) == usual or not counts[usual]]


def _label_files_of(images: Sequence[str], search: FileSearch) -> list[str]:
    return [path for path in map(label_file_of, images) if search.allows(path) and os.path.isfile(path)]


def _of_data_yaml(model: Model, path: str, search: FileSearch) -> Sampled:
    def files_at(place: str) -> list[str]:
        if not search.allows(place):
            return []
        search.disk.reach(place)
        return search.matches(place, "**/*") if os.path.isdir(place) else list(filter(os.path.isfile, [place]))

    def readable(file: str) -> str:
        search.disk.fill(file)
        return file

    try:
        images = images_in(path, files_at, readable)
    except (ValueError, OSError) as error:
        problem = f"{model.name_of_sample(path)} gives no samples: {one_line(str(error), 200)}"
        return Sampled(model, problem=f"{problem}. Its paths start from its own folder.")
    search.refused.clear()  # of the places that were only tried
    return Sampled(replace(model, samples=tuple(images), label_files=(path, *_label_files_of(images, search))))


def usable_samples(paths: Collection[str], is_scored: bool) -> list[str]:
    """Beside unlabelled `.npz` files, pictures and notes are what those were made from."""
    arrays = list(filter(_is_npz, paths))
    return arrays if arrays and not is_scored else [path for path in paths if _suffix(path) in SAMPLE_SUFFIXES]


def is_table(path: str) -> bool:
    return _suffix(path) in TABLE_SUFFIXES


def listed_in(table: str) -> list[str]:
    """The paths in its column file_name, as written. The worker says what is wrong with a table that can't be read."""
    names: list[object] = []
    with suppress(OSError, ValueError):
        for _, row in rows_of(table):
            if _PATH_COLUMN not in row:
                break
            names.append(row[_PATH_COLUMN])
    return [name.strip().replace("\\", "/") for name in names if name and isinstance(name, str)]


def _with_samples(model: Model, folder: str, pattern: str, is_scored: bool, search: FileSearch) -> Sampled:
    own = {model.path, *model.weights, *model.data.tolerance_files}
    if has_wildcard(pattern):
        own.update(model.side_files.values())
    paths = [path for path in search.matches(folder, pattern) if path not in own]
    if len(paths) == 1 and is_data_yaml(paths[0]):
        return _of_data_yaml(model, paths[0], search)
    samples = usable_samples(paths, is_scored)
    listed: dict[str, None] = {}
    for table in filter(os.path.isfile, filter(is_table, samples)):
        search.disk.fill(table)
        named = (os.path.normpath(os.path.join(os.path.dirname(table), name)) for name in listed_in(table))
        listed |= dict.fromkeys(path for path in named if not is_hidden(os.path.basename(path)) and search.allows(path))
    unknown = [model.name_of_sample(path) for path in paths if _suffix(path) not in SAMPLE_SUFFIXES]
    warnings = []
    if unknown and not (samples and all(map(_is_npz, samples))):
        passed_over = f"{counted(len(unknown), 'file')} among the samples ({one_line(first_few(unknown, 3), 300)})"
        warnings.append(f"Not used: {passed_over}. {_KINDS}")
    samples = [path for path in samples if path not in listed or is_table(path)]
    return Sampled(replace(model, samples=tuple(samples), listed_samples=tuple(listed)), warnings)


def _is_npz(path: str) -> bool:
    return _suffix(path) == ".npz"


def _suffix(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return dot and f".{ending.lower()}"
