"""Installs the OpenVINO that `--openvino` names into the cache, apart from the parent's own."""

import hashlib
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from ovaction.cache.store import Store
from ovaction.errors import RuntimeUnavailableError
from ovaction.zoo.sources import redact


def install_openvino(wanted: str, start: Path, store: Store) -> Path:
    """The folder to put first on the workers' path. A wheel's path is taken from `start`."""
    try:
        requirement, key = _requirement(wanted, start)

        def build(folder: Path) -> None:
            # Its only needs are NumPy, which the workers have, and telemetry, which they must not.
            _pip(wanted, "install", "--no-deps", "--only-binary=:all:", "--target", str(folder), requirement)
            if not (folder / "openvino" / "__init__.py").is_file():
                raise RuntimeUnavailableError(f"{wanted} holds no package named openvino. Name OpenVINO's own wheel.")

        platform = f"{sys.implementation.cache_tag} {sysconfig.get_platform()}"
        return store.entry("openvino", f"{key} {platform}", Path(requirement).name, build)
    except OSError as error:
        raise RuntimeUnavailableError(f"OpenVINO {wanted} can't be installed: {error}.") from None


def _requirement(wanted: str, start: Path) -> tuple[str, str]:
    if wanted.endswith(".whl"):
        wheel = (start / wanted).absolute()
        with wheel.open("rb") as file:
            return str(wheel), hashlib.file_digest(file, "sha256").hexdigest()
    if wanted == "latest" and (
        listed := re.search(r"openvino \((.+)\)", _pip(wanted, "index", "versions", "openvino"))
    ):
        wanted = listed[1]
    if not re.fullmatch(r"[0-9]{4}\.[0-9][\w.+]*", wanted):
        raise RuntimeUnavailableError(
            f'--openvino takes a release such as 2025.4.1, "latest" or a .whl file, not "{wanted}".'
        )
    return f"openvino=={wanted}", wanted


def _pip(wanted: str, *arguments: str) -> str:
    command = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input", "--no-cache-dir"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        errors = [line.removeprefix("ERROR: ") for line in done.stderr.splitlines() if line.startswith("ERROR")]
        said = " ".join(map(redact, " ".join(errors or done.stderr.splitlines()[-1:]).split()))
        raise RuntimeUnavailableError(
            f"OpenVINO {wanted} can't be installed. Check the version and the network. pip: {said}"
        )
    return done.stdout
