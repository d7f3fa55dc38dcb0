"""The fault of a copy whose ports aren't those of its source."""

from collections.abc import Sequence

from ovaction.records.results import Interface, Port
from ovaction.text import one_line, shape_in_words
from ovaction.worker.faults import Fault


def ports_differ(copy: Interface, source: Interface) -> Fault:
    facts = f"Its ports don't match its source's. It {_in_words(copy)}. Its source {_in_words(source)}."
    return Fault("mismatch", f"{facts} Make it again, or correct derived-from.", "the ports aren't the source's")


def _in_words(interface: Interface) -> str:
    return f"takes {_listed(interface.inputs)} and gives {_listed(interface.outputs)}"


def _listed(ports: Sequence[Port]) -> str:
    described = []
    for port in ports:
        shape = "any shape" if port.shape is None else shape_in_words(port.shape)
        described.append(f'"{port.name}" ({port.dtype}, {shape})')
    return one_line(", ".join(described), 400) or "nothing"
