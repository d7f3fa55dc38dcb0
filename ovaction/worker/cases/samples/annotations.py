"""Reads files of boxes and masks: YOLO's text, COCO's JSON, VOC's XML, and PNG masks.

Boxes become Hugging Face's `objects`, a table of `bbox` and `categories`. YOLO's have `rows` in place of `bbox`, since
only the model tells a polygon from a box with keypoints.
"""

import hashlib
import itertools
import os
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from xml.etree import ElementTree

import msgspec

from ovaction.config.data_yaml import CLASS_LIST, is_data_yaml, label_file_of, names_in
from ovaction.sources.content import is_lfs_pointer
from ovaction.text import one_line, size_in_words
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import name_of, reading

MAX_JSON_BYTES = 128 * 2**20
MAX_FILE_BYTES = 16 * 2**20  # of one image's labels
_BEYOND_THE_EDGE = 1.5  # a share of the image that no rounding or overhang explains

EntryT = TypeVar("EntryT")
Objects = dict[str, list[Any]]


@dataclass(frozen=True)
class MaskFile:
    digest: bytes
    path: str = field(repr=False)  # it differs between the sides


class Annotations(Generic[EntryT]):
    """Gives each image the entry whose name its path ends in, whatever their suffixes."""

    def __init__(self, entries: Iterable[tuple[str, EntryT]], read: Callable[[EntryT | None], Any]) -> None:
        named = [(posixpath.splitext(name.replace("\\", "/"))[0].split("/"), entry) for name, entry in entries]
        shared = self._count_shared([parts[:-1] for parts, _ in named])
        self._entries = {tuple(parts[shared:]): entry for parts, entry in named}
        if len(self._entries) < len(named):
            twice = next(parts for parts, entry in named if self._entries[tuple(parts[shared:])] is not entry)
            raise bad_data(f'The labels name "{twice[-1]}" twice. Give each image a name of its own.', "bad labels")
        self._read, self.example = read, "/".join(next(iter(self._entries), ()))
        self.taken: dict[tuple[str, ...], Sample] = {}  # without their labels

    def __call__(self, sample: Sample) -> Any:
        parts = tuple(posixpath.splitext(self._path_of(sample))[0].split("/"))
        key = next((parts[start:] for start in range(len(parts)) if parts[start:] in self._entries), None)
        if key and self.taken.setdefault(key, Sample(sample.name, path=sample.path)).path != sample.path:
            problem = f'The labels of "{"/".join(key)}" fit both {self.taken[key].name} and {sample.name}'
            raise bad_data(f"{problem}. Rename one, or give the labels the same folders.", "labels fit two images")
        return self._read(self._entries[key] if key else None)

    def _count_shared(self, folders: list[list[str]]) -> int:
        """The folders that all names start with may be those of another machine."""
        return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))

    def _path_of(self, sample: Sample) -> str:
        return sample.path or ""


class _OfDataYaml(Annotations[str]):
    """Each image's file has one place."""

    def _count_shared(self, folders: list[list[str]]) -> int:
        return 0

    def _path_of(self, sample: Sample) -> str:
        return label_file_of(sample.path or "")


def annotations_in(files: tuple[str, ...]) -> Annotations[Any] | None:
    """None where the files are in no known format."""
    names_file = next((file for file in files if is_data_yaml(file) or name_of(file) == CLASS_LIST), None)
    entries = [(file, file) for file in files if file != names_file]
    suffixes = {os.path.splitext(file)[1].lower() for file, _ in entries}
    if suffixes <= {".txt"}:
        names = _names_in(names_file) if names_file else {}
        kind = _OfDataYaml if names_file and is_data_yaml(names_file) else Annotations
        return kind(entries, lambda path: _of_yolo(path, names))
    if suffixes == {".json"} and len(entries) == 1:
        return Annotations(_of_coco(entries[0][0]), lambda objects: objects)
    read = {".xml": _of_voc, ".png": _of_mask}.get(suffixes.pop())
    return Annotations(entries, lambda path: path and read(path)) if read and not suffixes else None


def _content_of(path: str, most: int = MAX_FILE_BYTES) -> bytes:
    if os.path.getsize(path) > most:
        problem = f"{name_of(path)} has {size_in_words(os.path.getsize(path))}, over the limit of {size_in_words(most)}"
        raise bad_data(f"{problem} for such labels. Keep only those of the samples.", "a file of labels is too large")
    with open(path, "rb") as file:
        return file.read().removeprefix(b"\xef\xbb\xbf")


def _names_in(path: str) -> dict[int, str]:
    with reading(name_of(path), path, "a list of classes", "Correct it."):
        return names_in(path) if is_data_yaml(path) else dict(enumerate(_content_of(path).decode().splitlines()))


def _of_yolo(path: str | None, names: dict[int, str]) -> Objects:
    """An image without a file has no object."""
    objects: Objects = {"rows": [], "categories": [], "names": []}
    if path is None:
        return objects
    name, fix = name_of(path), "A line is a class's index, and a box's centre and size as shares of the image."
    with reading(name, path, "YOLO's labels", fix):
        for line in filter(None, map(str.split, _content_of(path).decode().splitlines())):
            index, *row = map(float, line)
            if len(row) < 4 or not index.is_integer():
                raise ValueError(f'it has the line "{one_line(" ".join(line), 40)}"')
            if max(row[:4]) > _BEYOND_THE_EDGE:
                raise bad_data(
                    f"{name} has {max(row[:4]):g}, which looks like pixels. {fix}", "boxes in the wrong units"
                )
            if names and index not in names:
                message = f"{name} has the class {index:.0f}, but its list of names ends at {max(names)}. Count from 0."
                raise bad_data(message, "a label matches no class")
            objects["rows"].append(row)
            objects["categories"].append(int(index))
            objects["names"] += [names[int(index)].strip()] if names else []
    return objects


class _CocoEntry(msgspec.Struct, gc=False):
    """An image, a category or a box. Polygons are passed over unparsed, and they are most of a file."""

    id: int | str | None = None
    file_name: str = ""
    name: str = ""
    image_id: int | str = ""
    category_id: int | str = ""
    bbox: tuple[float, ...] = ()
    iscrowd: int | bool = 0


class _Coco(msgspec.Struct):
    images: list[_CocoEntry]
    annotations: list[_CocoEntry]
    categories: list[_CocoEntry]


def _of_coco(path: str) -> list[tuple[str, Objects]]:
    with reading(name_of(path), path, "COCO's JSON", "It needs images, annotations and categories."):
        coco = msgspec.json.decode(_content_of(path, MAX_JSON_BYTES), type=_Coco)
        names = {category.id: category.name for category in coco.categories}
        found: dict[object, Objects] = {
            image.id: {"bbox": [], "categories": [], "iscrowd": []} for image in coco.images
        }
        for box in coco.annotations:
            if box.image_id not in found or box.category_id not in names:
                raise ValueError(f"the annotation {box.id} is of an image or a category that isn't listed")
            found[box.image_id]["bbox"].append(box.bbox)
            found[box.image_id]["categories"].append(names[box.category_id])
            found[box.image_id]["iscrowd"].append(bool(box.iscrowd))
    return [(image.file_name, found[image.id]) for image in coco.images]


def _of_voc(path: str) -> Objects:
    with reading(name_of(path), path, "VOC's XML", "Save it again."):
        content = _content_of(path)
        if not is_lfs_pointer(content):
            return _voc_objects(content, name_of(path))
        raise ValueError("it is a pointer")


def _voc_objects(content: bytes, name: str) -> Objects:
    objects: Objects = {"bbox": [], "categories": [], "difficult": []}
    try:
        if b"<!DOCTYPE" in content.replace(b"\0", b""):
            raise ValueError("it has a DOCTYPE")  # its entities could swell
        root = ElementTree.fromstring(content)
        if root.tag != "annotation":
            raise ValueError("it is no <annotation>")
        for each in root.iterfind("object"):
            sides = ("xmin", "ymin", "xmax", "ymax")
            left, top, right, bottom = (float(each.findtext(f"bndbox/{side}", "")) for side in sides)
            if 0 < max(right, bottom) <= 1 and (right % 1 or bottom % 1):
                raise bad_data(f"{name} has shares of the image. Give pixels.", "boxes in the wrong units")
            objects["bbox"].append([left - 1, top - 1, right - left + 1, bottom - top + 1])  # pixels count from 1
            objects["categories"].append(each.findtext("name", "").strip())
            objects["difficult"].append(each.findtext("difficult", "").strip() == "1")
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        problem = f"{name} can't be read as VOC's XML ({one_line(str(error), 100)})"
        raise bad_data(f"{problem}. Each object needs a name and a bndbox.", "the labels can't be read") from None
    return objects


def _of_mask(path: str) -> MaskFile:
    with reading(name_of(path), path, "a mask", "Save it again as PNG."):
        return MaskFile(hashlib.blake2b(_content_of(path), digest_size=16).digest(), path)
