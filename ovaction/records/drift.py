"""How two models differ, in their graphs and in what they give for the same inputs."""

from ovaction.records.terms import Record


class OutputDrift(Record, frozen=True, omit_defaults=True):
    """One output, on the set of inputs that moves it most."""

    output: str
    drift: float | None = None  # |new - old| / |old|; None where `problem` says why there is none
    data_set: str = ""
    same: bool = False  # within the measured bound on every set
    top1_agreement: float | None = None  # on the samples, where the output is class scores
    problem: str | None = None


class GraphDifference(Record, frozen=True, omit_defaults=True):
    opsets: dict[str, tuple[int, int]] = {}  # old and new, by domain; 0 where there is none
    operators: dict[str, tuple[int, int]] = {}  # old and new count
    changed_weights: tuple[str, ...] = ()  # the first few
    changed_weight_count: int = 0
    weight_count: int = 0
    first_moved: str | None = None  # the first tensor of both graphs whose values differ


class ModelDifference(Record, frozen=True, omit_defaults=True):
    outputs: tuple[OutputDrift, ...] = ()  # those that both models have
    graph: GraphDifference | None = None
    sizes: tuple[int, int] | None = None  # old and new, in bytes, with the external data
    problem: str | None = None  # why no output could be compared

    @property
    def drift(self) -> float | None:
        return max((output.drift for output in self.outputs if output.drift is not None), default=None)
