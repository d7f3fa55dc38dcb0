"""Decides whose test data an `.npz` of any name is, by its keys and the names of the models' ports."""

import os
import re
import zipfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ovaction.sources import layout
from ovaction.sources.discover.model_ports import ModelPorts, ports_of
from ovaction.trouble import stop_for_trouble


def npz_keys(path: str) -> frozenset[str] | None:
    """None where it can't be read."""
    try:
        with zipfile.ZipFile(path) as archive:
            return frozenset(name.removesuffix(".npy") for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        stop_for_trouble(error, f"reading {path}")
        return None


class Claim(NamedTuple):
    is_data: bool = False
    warning: str | None = None  # completes "FILE is not used as test data:"


class KeyedNpz:
    """For the models of one folder."""

    def __init__(self, folder: str, models: Sequence[str], may_open: Callable[[str], bool]) -> None:
        self._folder, self._models, self._may_open = folder, models, may_open
        self._ports_by_model: dict[str, ModelPorts | None] = {}
        self._by_stem: dict[str, list[str]] = {}
        for model in models:
            self._by_stem.setdefault(os.path.splitext(model)[0].lower(), []).append(model)

    def claim(self, path: str, model: str, is_own: bool) -> Claim:
        """`is_own`: it lies in the model's own folder of test data."""
        rivals = [model] if is_own else self.named_in(os.path.basename(path)) or self._models
        if model not in rivals:
            return Claim()
        keys = npz_keys(path) if self._may_open(path) else None
        if keys is None:
            return Claim(warning="it can't be read. If it is in Git LFS or behind a link, put the real file there.")
        ports = self._ports(model)
        if _fits(keys, ports):
            if any(_fits(keys, self._ports(other)) for other in rivals if other != model):
                own = layout.own_data_folder(model)
                return Claim(warning=f"it fits several models here. If it is this one's, move it into {own}/.")
            return Claim(is_data=True)
        if any(_fits(keys, self._ports(other)) for other in rivals):
            return Claim()
        if ports is None or {"inputs", "outputs"} <= keys:
            return Claim(warning="its name doesn't say so. If it is, name it test_data_0.npz.")
        inputs, outputs = set(ports.inputs), set(ports.outputs)
        if keys & (outputs - inputs) or (inputs and inputs < keys):
            return Claim(warning=f'it has no array named "{min((inputs | outputs) - keys)}". Add one.')
        if keys == inputs:
            return Claim(warning="it has only inputs. To test the model on them, name it in a rule's `samples`.")
        return Claim()

    def named_in(self, npz: str) -> list[str]:
        """The model whose name the file's starts with. Of `net` and `net_int8`, `net_int8_io.npz` is the longer's."""
        name = npz.lower()
        starts = [name[: mark.start()] for mark in re.finditer(r"[-_. ]", name)]
        return next((self._by_stem[start] for start in reversed(starts) if start in self._by_stem), [])

    def _ports(self, model: str) -> ModelPorts | None:
        if model not in self._ports_by_model:
            path = f"{self._folder}/{model}"
            self._ports_by_model[model] = ports_of(path) if self._may_open(path) else None
        return self._ports_by_model[model]


def _fits(keys: frozenset[str], ports: ModelPorts | None) -> bool:
    return ports is not None and {*ports.inputs, *ports.outputs} <= keys
