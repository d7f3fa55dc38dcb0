"""A model on disk and its test data, as found without opening either."""

from ovaction.records.results import Result
from ovaction.records.terms import Record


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

    @property
    def files(self) -> tuple[str, ...]:
        """The model, then its test data."""
        return (self.path, *(file for data_set in self.data.sets for file in data_set.files))
