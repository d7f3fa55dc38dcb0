"""A git repository to change, and what pairing makes of it. No model is run."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from zoos import W, X, one_op, stored_in, tensor, times, write

from ovaction.config.identity import identity_of
from ovaction.config.options import load_options
from ovaction.reports.progress import Progress
from ovaction.run.gathering import gather
from ovaction.run.pairing import gather_both
from ovaction.run.resources import RunResources
from ovaction.worker.model.onnx_file import locations_named_by

NEG, ABS, COS = (one_op(op).SerializeToString() for op in ("Neg", "Abs", "Cos"))
EXTERNAL = times(stored_in("weights/w.bin")).SerializeToString()
ZOO = {
    "models/a/model.onnx": NEG,
    "models/a/test_data_set_0/input_0.pb": tensor(X),
    "models/a/test_data_set_0/output_0.pb": tensor(-X),
    "models/b/model.onnx": ABS,
    "models/deep/c/model.onnx": EXTERNAL,
    "models/deep/c/weights/w.bin": W.tobytes(),
}
GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
GIT |= {f"GIT_{role}_{part}": "tester@example.com" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def git(*arguments, given=None):
    command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=os.environ | GIT)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def change(files, folder="."):
    """A Path is a link's target, and None removes."""
    for name, content in files.items():
        path = Path(folder, name)
        if os.path.lexists(path):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        if isinstance(content, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(content)
        elif content is not None:
            write(path, content)


def commit(files, folder="."):
    change(files, folder)
    git("-C", folder, "add", "--all")
    git("-C", folder, "commit", "--allow-empty", "-qm", "Change")


def rule(match, *lines):
    return "\n".join(["", "[[model]]", f'match = "{match}"', *lines])


def short(model_id):
    return model_id.removesuffix("/model.onnx")


class _InProcess(RunResources):
    def list_external_data(self, path):
        return locations_named_by(path)


@dataclass
class Paired:
    other: object
    zoo: object
    old: dict  # for each model that runs on a side, the files at and below its folder
    new: dict

    @property
    def differ(self):
        return set(self.old)

    @property
    def added(self):
        return set(self.new) - set(self.old)

    @property
    def unchanged(self):
        return set(map(short, self.other.unchanged))

    @property
    def notes(self):
        return " ".join(self.other.notes)


def planned(*sources, config=None, **flags):
    """The plans of one side, by id."""
    with _InProcess(load_options(config and Path(config), flags | {"sources": list(sources)})) as resources:
        return {plan.model.id: plan for plan in gather(resources, Progress()).plans}


def pair(*sources, against="git:HEAD", config=None, base=None, **flags):
    flags |= {"sources": list(map(str, sources)), "against": against}
    with _InProcess(load_options(config and Path(config), flags)) as resources:
        zoo, other = gather_both(resources, Progress(), base)
        running = {plan.model.id: plan for plan in zoo.plans if not plan.skip and plan.model.id not in other.unchanged}
        old, new = ({short(name): _files(plan) for name, plan in plans.items()} for plans in (other.plans, running))
    return Paired(other, zoo, old, new)


def _files(plan):
    folder = Path(plan.model.path).parent
    paths = [*folder.rglob("*"), *map(Path, identity_of(plan.model, plan.settings).paths)]
    return {os.path.relpath(path, folder): path.read_bytes() for path in paths if path.is_file()}
