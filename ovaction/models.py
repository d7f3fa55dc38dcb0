"""A model on disk and its test data, as found without opening either."""

import functools
import os

from ovaction.records.results import Result
from ovaction.records.terms import Record

IR_SUFFIX = ".xml"
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
TABLE_SUFFIXES = (".csv", ".jsonl")
SAMPLE_SUFFIXES = (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES, *TABLE_SUFFIXES, ".txt", ".npz")


class DataSet(Record, frozen=True):
    """Either `.pb` files, in the order of their numbers, or one `.npz`."""

    name: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    npz: str | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return (self.npz,) if self.npz else self.inputs + self.outputs


class ShippedData(Record, frozen=True):
    sets: tuple[DataSet, ...] = ()
    tolerance_files: tuple[str, ...] = ()  # data.json and config.txt
    problem: str | None = None  # data is there, but can't be understood

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(file for data_set in self.sets for file in data_set.files)

    @property
    def present(self) -> bool:
        return bool(self.sets or self.problem)


class Model(Record, frozen=True):
    id: str
    path: str  # absolute, with the links below its source unresolved
    data: ShippedData = ShippedData()
    presets: tuple[str, ...] = ()
    shares_folder: bool = False
    downloaded: bool = False
    refusal: Result | None = None  # set where the file must not be opened
    samples: tuple[str, ...] = ()  # files of real inputs, in order
    listed_samples: tuple[str, ...] = ()  # those that the tables among them name in the column file_name
    samples_folder: str | None = None  # where their names start, if not in the model's folder
    side_files: dict[str, str] = {}  # each path, by a name that is the same on both sides, such as "tokenizer.json"
    other_files: dict[str, str] = {}  # likewise, of data files beside it that are not known to be side files
    inferred_side_files: tuple[str, ...] = ()  # the names of the side files that no usual name or rule gives
    label_files: tuple[str, ...] = ()  # where the labels lie apart from the samples, such as COCO's JSON or masks
    parts: dict[str, str] = {}  # of a model of several files: each one's path by its role, its own among them
    scorer: str | None = None  # a path
    original: "Model | None" = None  # the ONNX model that this one was made from
    roots: tuple[str, ...] = ()  # the real folders of all sources, which its files must stay within
    warnings: tuple[str, ...] = ()  # of files beside it that look like test data, but are not used

    @property
    def is_ir(self) -> bool:
        return self.path.lower().endswith(IR_SUFFIX)

    @property
    def weights(self) -> tuple[str, ...]:
        """The `.bin` of an IR, which needn't exist. Only a worker can tell where an ONNX model keeps its weights."""
        return (weights_of_ir(self.path),) if self.is_ir else ()

    @property
    def role(self) -> str | None:
        return next((role for role, path in self.parts.items() if path == self.path), None)

    @property
    def decoding_parts(self) -> dict[str, str]:
        """The parts that decode together, this one among them. A merged decoder stands for the two others."""
        is_merged = "decoder_merged" in self.parts and (self.role == "decoder_merged" or "decoder" not in self.parts)
        unused = ("decoder", "decoder_with_past") if is_merged else ("decoder_merged",)
        return {role: path for role, path in self.parts.items() if role not in unused}

    @property
    def lead(self) -> str | None:
        """The path of the decoder that takes the prompt, to which the result of decoding belongs."""
        return self.decoding_parts.get("decoder") or self.decoding_parts.get("decoder_merged")

    @property
    def other_parts(self) -> tuple["Model", ...]:
        """Those that it decodes with."""
        return tuple(Model(role, path) for role, path in sorted(self.decoding_parts.items()) if path != self.path)

    @property
    def files(self) -> tuple[str, ...]:
        """The model, then an IR's weights, its test data, its samples, and the files of its original and its parts."""
        others = (*filter(None, [self.original]), *self.other_parts)
        own = (self.path, *self.weights, *self.data.files, *self.samples)
        return (*own, *(file for other in others for file in other.files))

    def name_of_sample(self, path: str) -> str:
        """The same on both sides, wherever each lies."""
        folder, _, name = path.rpartition("/")
        return _way_to(folder, self.samples_folder or self.path.rpartition("/")[0]) + name


@functools.lru_cache(4096)
def _way_to(folder: str, start: str) -> str:
    return "" if folder == start else f"{os.path.relpath(folder or '/', start or '/')}/"


def weights_of_ir(path: str) -> str:
    return f"{path[: -len(IR_SUFFIX)]}.bin"
