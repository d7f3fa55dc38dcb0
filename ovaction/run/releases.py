"""Lists OpenVINO's releases, and installs one into the cache, apart from the parent's own."""

import hashlib
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from ovaction.cache.store import Store
from ovaction.errors import RuntimeUnavailableError
from ovaction.protocol import OLDEST_OPENVINO
from ovaction.sources.fetch.fetching import redact

_WHEELS_ONLY = "--only-binary=:all:"
# The user's settings say where packages come from, but not what pip prints or where we put them.
# The environment outranks pip's config files.
_OUR_SETTINGS = {f"PIP_{name}": "0" for name in ("QUIET", "VERBOSE", "USER", "DRY_RUN", "REQUIRE_VIRTUALENV")}
_NOWHERE_ELSE = ("--prefix=", "--root=/")


def list_releases() -> list[Version]:
    """Oldest first. pip asks the user's own index, and leaves out what is yanked or has no wheel for this machine."""
    failure = "OpenVINO's releases can't be listed. Check the network and pip's index."
    printed = _pip(failure, "index", "versions", "--json", _WHEELS_ONLY, "openvino")
    try:
        return sorted(map(Version, json.loads(printed[printed.find("{") :])["versions"]))
    except (ValueError, KeyError):
        raise RuntimeUnavailableError(f"{failure} Its answer can't be understood; see `pip config list`.") from None


def version_of(wanted: str) -> Version:
    """Of a release, of "latest" or of a wheel. Refuses one that is too old to work."""
    if wanted == "latest":
        wanted = str(list_releases()[-1])
    try:
        version = parse_wheel_filename(Path(wanted).name)[1] if wanted.endswith(".whl") else _release(wanted)
    except ValueError:
        raise RuntimeUnavailableError(
            f'"{wanted}" names no OpenVINO. Give a release such as 2025.4.1, "latest", or a .whl file '
            "with the name that it was built under."
        ) from None
    # By its numbers alone, so that a nightly build counts as the release that it led to.
    if Version(version.base_version) < Version(OLDEST_OPENVINO):
        raise RuntimeUnavailableError(
            f"OpenVINO {version} is too old. The oldest release that works is {OLDEST_OPENVINO}."
        )
    return version


def install_openvino(wanted: str, start: Path, store: Store) -> Path:
    """The folder to put first on the workers' path. A wheel's path is taken from `start`."""
    try:
        requirement, key = _requirement(wanted, start)

        def build(folder: Path) -> None:
            failure = f"OpenVINO {wanted} can't be installed. Check the version and the network."
            # Its only needs are NumPy, which the workers have, and telemetry, which they must not.
            _pip(failure, "install", "--no-deps", _WHEELS_ONLY, *_NOWHERE_ELSE, "--target", str(folder), requirement)
            if not (folder / "openvino" / "__init__.py").is_file():
                raise RuntimeUnavailableError(f"{wanted} holds no package named openvino. Name OpenVINO's own wheel.")

        platform = f"{sys.implementation.cache_tag} {sysconfig.get_platform()}"
        return store.entry("openvino", f"{key} {platform}", Path(requirement).name, build)
    except OSError as error:
        raise RuntimeUnavailableError(f"OpenVINO {wanted} can't be installed: {error}.") from None


def _release(text: str) -> Version:
    if re.fullmatch(r"[0-9]{4}", text):
        return Version(f"{text}.0")  # what a workflow's YAML makes of an unquoted 2026.0
    if not re.match(r"[0-9]{4}\.[0-9]", text):
        raise ValueError(text)
    return Version(text)


def _requirement(wanted: str, start: Path) -> tuple[str, str]:
    """What pip is asked for, and what the cache knows it by."""
    version = version_of(wanted)
    if not wanted.endswith(".whl"):
        return f"openvino=={version}", str(version)
    wheel = (start / wanted).absolute()
    with wheel.open("rb") as file:
        return str(wheel), hashlib.file_digest(file, "sha256").hexdigest()


def _pip(failure: str, *arguments: str) -> str:
    command = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input", "--no-cache-dir"]
    environment = os.environ | _OUR_SETTINGS
    done = subprocess.run([*command, *arguments], env=environment, capture_output=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.splitlines()
        errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR")]
        words = " ".join(errors or lines[-1:]).split()
        if "CERTIFICATE_VERIFY_FAILED" in done.stderr + done.stdout:
            failure += " The index's certificate is not trusted: set REQUESTS_CA_BUNDLE to your authority's PEM file."
        raise RuntimeUnavailableError(f"{failure} pip: {' '.join(map(redact, words))}")
    return done.stdout
