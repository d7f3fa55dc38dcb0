"""The jobs that come before any model is tested."""

from ovaction.config.schema import Frontend, Properties
from ovaction.protocol.messages import Message
from ovaction.records.terms import Precision, Record

OLDEST_OPENVINO = "2025.0.0"


class Probe(Record, frozen=True):
    """Is there an OpenVINO that takes this device and these settings?"""

    device: str
    frontend: Frontend
    configurations: tuple[tuple[Precision, Properties], ...]
    uses_openvino: bool = True


class Probed(Message, frozen=True):
    onnx: str = ""
    openvino_build: str | None = None
    device_name: str = ""
    driver: str = ""
    standard_operators: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    problem: str | None = None


class ListData(Record, frozen=True):
    path: str


class Listed(Message, frozen=True):
    locations: tuple[bytes, ...]
