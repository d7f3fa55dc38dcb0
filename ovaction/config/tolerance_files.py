"""Tolerances that lie beside a model: ONNX's `data.json` and ONNX Runtime's `config.txt`."""

import os
import stat

import msgspec

from ovaction.config.schema import Tolerance
from ovaction.records.checks import Bound
from ovaction.records.generated import GeneratedInputs

RECORDED_FORMAT = 1
MAX_TOLERANCE_FILE_BYTES = 4 * 2**20
_CONFIG_TXT_KEYS = {"per_sample_tolerance": "atol", "relative_per_sample_tolerance": "rtol"}


class Recorded(msgspec.Struct, frozen=True):
    """What `ovaction record` adds to `data.json`."""

    format: int
    outputs: dict[str, Bound | None]  # an output that is missing here is exact; None is not comparable
    generated: GeneratedInputs | None = None

    @property
    def loosest(self) -> tuple[float | None, float | None]:
        """One rtol and one atol for all outputs, as ONNX's own tools read them."""
        bounds = [bound for bound in self.outputs.values() if bound]
        return max((bound.rtol for bound in bounds), default=None), max((bound.atol for bound in bounds), default=None)


class FolderTolerances(msgspec.Struct, frozen=True, omit_defaults=True):
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    ovaction: Recorded | None = None


def read_tolerances(path: str) -> FolderTolerances:
    """Raises ValueError, with a message for the user."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_TOLERANCE_FILE_BYTES:
            raise ValueError(f"it is not a file of at most {MAX_TOLERANCE_FILE_BYTES // 2**20} MiB")
        with open(path, "rb") as file:
            return parse_tolerances(os.path.basename(path), file.read())
    except (OSError, ValueError, RecursionError) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise ValueError(f"{os.path.basename(path)} can't be understood: {problem}. Correct or remove it.") from None


def parse_tolerances(name: str, content: bytes) -> FolderTolerances:
    text = content.decode("utf-8-sig")
    if name == "data.json":
        table = msgspec.json.decode(text)
    else:
        pairs = (line.partition(":") for line in text.splitlines())
        table = {_CONFIG_TXT_KEYS[k.strip()]: float(value) for k, _, value in pairs if k.strip() in _CONFIG_TXT_KEYS}
    # Other programs use the name data.json too.
    found = msgspec.convert(table if isinstance(table, dict) else {}, FolderTolerances, strict=False)
    if found.ovaction and found.ovaction.format > RECORDED_FORMAT:
        raise ValueError(f"it has format {found.ovaction.format}, which needs a newer ovaction")
    return found
