"""What the declaration of a setting says, and how to read it back. The settings are in `settings.py`."""

import functools
import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec


class Group(msgspec.Struct, frozen=True):
    """Flags that `--help` shows together, and the commands that take them."""

    title: str
    commands: tuple[str, ...]


class Weakens(msgspec.Struct, frozen=True):
    """The change of a setting that a reviewer is told of. A limit that is taken away is `raised`; a tolerance isn't."""

    when: Literal["changed", "limit raised", "tolerance raised", "floor lowered", "turned on", "turned off"]
    kind: str  # of the Weakening
    needs_reference: bool = False  # harmless to a model that has only shipped test data
    whole_run: bool = False  # a change of the top-level key is listed once, not for each model


# "by its effect": the gate lists the bounds, verdicts or models that differ, which says more than the value would.
Weakening = Weakens | Literal["never", "by its effect"]


class Traits(msgspec.Struct, frozen=True):
    help: str
    weakens: Weakening
    group: Group | None  # None: it has no flag, and so no input of the Action
    metavar: str | None
    unset: str | None  # what holds without it, where the default value doesn't say
    flag: str | None  # where that isn't the key


def setting(
    help: str,
    *,
    weakens: Weakening,
    group: Group | None = None,
    metavar: str | None = None,
    unset: str | None = None,
    flag: str | None = None,
) -> msgspec.Meta:
    """Goes into the field's `Annotated`, so that the type and the default stay where mypy sees them."""
    return msgspec.Meta(description=help, extra={"traits": Traits(help, weakens, group, metavar, unset, flag)})


class Declared(Traits, frozen=True):
    name: str  # of the attribute, and of the Runner's keyword
    annotation: Any
    default: Any

    @property
    def key(self) -> str:
        """Its name in the config, and as an input of the Action."""
        return self.name.replace("_", "-")

    @property
    def option(self) -> str:
        return f"--{self.flag or self.key}"

    @property
    def is_list(self) -> bool:
        return get_origin(_bare(self.annotation)) is tuple

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self._item) if get_origin(self._item) is Literal else ()

    @property
    def value_type(self) -> type:
        """What the text of a flag or an input becomes."""
        return self._item if self._item in (bool, int, float) else str

    @property
    def default_in_words(self) -> str:
        if self.unset or self.default in (None, (), {}):
            return self.unset or "none"
        return in_words(self.default)

    @property
    def _item(self) -> Any:
        bare = _bare(self.annotation)
        return _bare(get_args(bare)[0]) if self.is_list else bare


@functools.cache
def declared_in(owner: type[msgspec.Struct]) -> tuple[Declared, ...]:
    found = []
    for field in msgspec.structs.fields(owner):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for note in getattr(field.type, "__metadata__", ()):
            if note.extra:
                traits = msgspec.structs.asdict(note.extra["traits"])
                found.append(Declared(**traits, name=field.name, annotation=field.type, default=default))
    return tuple(found)


def in_words(value: object) -> str:
    """As a user would type it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return msgspec.json.encode(value).decode()


def _bare(annotation: Any) -> Any:
    """The type without its limits, and without None."""
    if get_origin(annotation) in (Annotated, Union, types.UnionType):
        return _bare(get_args(annotation)[0])
    return annotation
