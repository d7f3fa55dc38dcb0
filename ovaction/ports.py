"""Which port of one model is which of another."""

from collections.abc import Sequence

from ovaction.records.results import Port


def counterparts(ports: Sequence[Port], others: Sequence[Port]) -> dict[int, int]:
    """Positions among `others`, by position among `ports`.

    Names decide. The rest were renamed: all of them where as many are left on each side, else those of one rank in the
    same place.
    """
    positions = {port.name: position for position, port in enumerate(others)}
    found = {index: positions[port.name] for index, port in enumerate(ports) if port.name in positions}
    names = {port.name for port in ports}
    lost = [index for index in range(len(ports)) if index not in found]
    gained = [position for position, port in enumerate(others) if port.name not in names]
    if len(lost) != len(gained):
        lost = gained = [index for index in lost if index in gained and _rank(ports[index]) == _rank(others[index])]
    return dict(sorted((found | dict(zip(lost, gained, strict=True))).items()))


def earlier_names(old: Sequence[Port], new: Sequence[Port]) -> dict[str, str]:
    """For each new port that was there before, its name then."""
    return {new[position].name: old[index].name for index, position in counterparts(old, new).items()}


def _rank(port: Port) -> int | None:
    return None if port.shape is None else len(port.shape)
