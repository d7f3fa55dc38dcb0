"""A model on disk and its test data, as found without opening either."""

from ovaction.records.results import Result
from ovaction.records.terms import Record


class DataSet(Record, frozen=True):
    """Either `.pb` files, in the order of their numbers, or one `.npz`."""

    name: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    npz: str | None = None
    since: int = 1  # as in OutputCheck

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
    samples: tuple[str, ...] = ()  # .npz files of real inputs, with no outputs
    source: "Model | None" = None  # the ONNX model that this one was made from

    @property
    def files(self) -> tuple[str, ...]:
        """The model, then its test data, its samples and all the files of its source."""
        return (self.path, *self.data.files, *self.samples, *(self.source.files if self.source else ()))
