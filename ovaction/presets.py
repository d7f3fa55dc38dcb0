"""Named sets of rules for well-known zoos."""

from collections.abc import Iterable, Iterator

from ovaction.config import Rule


def preset_rules(presets: Iterable[str], model_id: str) -> Iterator[tuple[str, Rule]]:
    """Each rule that applies to the model, weakest first, after the words that name it in a report."""
    return iter(())
