"""What a run holds open: the workers, the OpenVINO in them, and the cache of their results."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from ovaction import __version__
from ovaction.cache.builds import Installed, find_installed, own_fingerprint, steering_variables
from ovaction.cache.digests import Digester
from ovaction.cache.results import ResultCache
from ovaction.cache.store import Store
from ovaction.config.options import Options
from ovaction.config.plan import Plan
from ovaction.config.schema import parse_size
from ovaction.errors import RuntimeUnavailableError, SourceError
from ovaction.pool import machine
from ovaction.protocol import Hooks, ListData, Listed, Probe, Probed
from ovaction.records.runs import Environment
from ovaction.trouble import memory_limits

if TYPE_CHECKING:
    from ovaction.pool.scheduler import Pool

_SETUP_SECONDS = 600


class RunResources(contextlib.ExitStack):
    """Starts no process until a job needs one."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.notes: list[str] = []
        self.digester = Digester()
        self.probed = Probed()
        self._listing = threading.Lock()  # downloads ask from threads of their own
        self.cache: ResultCache | None = None
        self._results_folder = options.cache_dir / "results"
        self._uses_openvino = options.until != "validate" and options.backend is None

    @functools.cached_property
    def pool(self) -> "Pool":
        from ovaction.pool.launcher import CacheAccess, Setup
        from ovaction.pool.scheduler import Pool

        config = self.options.config
        cache = CacheAccess(str(self._results_folder), parse_size(config.result_cache_size), not self.options.no_cache)
        setup = Setup(
            preload=("ovaction.worker.runtimes.on_openvino",) if self._uses_openvino else (),
            first_on_path=self.first_on_path,
            # OpenVINO's newer reader can't convert what it has decoded.
            environment={"ONNX_ITERATOR": "0"} if config.frontend == "decode" else {},
            memory_limit=parse_size(config.memory_limit) if config.memory_limit else None,
            scratch=self._scratch(),
            cache=cache if self._uses_openvino else None,
        )
        pool = Pool(setup, config.jobs or machine.usable_cores())
        self.callback(pool.close)
        return pool

    def warm_up(self) -> None:
        """With nothing cached, the workers are sure to be needed, so they start while the models are found."""
        if not self.options.config.openvino and (self.options.no_cache or not self._results_folder.exists()):
            self.pool.launch()

    def list_external_data(self, path: str) -> list[str]:
        with self._listing:
            ending = self.pool.call(ListData(path), _SETUP_SECONDS)
        if not isinstance(ending.answer, Listed):
            name, cause = os.path.basename(path), ending.death and ending.death.message
            raise SourceError(f"The external data that {name} needs can't be listed. {cause}")
        return [os.fsdecode(location) for location in ending.answer.locations]

    def prepare(self, plans: Sequence[Plan]) -> None:
        """Opens the cache, and makes sure that the device takes these models' settings."""
        config = self.options.config
        pairs = [(plan.settings.precision, plan.settings.properties) for plan in plans if not plan.skip]
        used = {repr(pair): pair for pair in pairs}
        job = Probe(config.device, config.frontend, tuple(used[key] for key in sorted(used)), self._uses_openvino)
        self.cache, key = self._open_cache(), msgspec.msgpack.encode(job)
        # Only the CPU can be identified without OpenVINO.
        may_reuse = config.device == "CPU" and not self.options.no_cache
        known = self.cache.read(key, Probed) if self.cache and may_reuse else None
        self.probed = known or self._probe(job)
        if self.cache and config.device != "CPU":
            self.cache.fingerprint += f"{self.probed.device_name} {self.probed.driver}".encode()
        elif self.cache and not known:
            self.cache.write(key, self.probed)

    def finish(self) -> None:
        if self.cache:
            self.cache.trim(parse_size(self.options.config.result_cache_size))
            if self.cache.problem:
                self.notes.append(f"Results were not cached: the cache can't be written ({self.cache.problem}).")

    def hooks_for(self, model_id: str) -> bytes | None:
        functions = tuple(function for pattern, function in self.options.postprocess if re.search(pattern, model_id))
        if self.options.backend is None and not functions:
            return None
        import cloudpickle

        return bytes(cloudpickle.dumps(Hooks(self.options.backend, functions)))

    @property
    def environment(self) -> Environment:
        build, config = self.probed.openvino_build, self.options.config
        reference = find_installed(config.reference, sys.path) if build and config.reference != "none" else None
        return Environment(
            ovaction=__version__,
            cpu=machine.cpu_name(),
            python=platform.python_version(),
            openvino=build and build.partition("-")[0],
            openvino_build=build,
            onnx=self.probed.onnx or None,
            reference=f"{config.reference} {reference.version}" if reference else None,
            devices={config.device: self.probed.device_name} if build else {},
        )

    @functools.cached_property
    def first_on_path(self) -> tuple[str, ...]:
        wanted = self.options.config.openvino
        if not (self._uses_openvino and wanted):
            return ()
        from ovaction.run.releases import install_openvino

        store = Store(self.options.cache_dir)
        folder = install_openvino(wanted, self.options.folder_of("openvino"), store)
        self.notes += store.notes
        return (str(folder),)

    def _scratch(self) -> str | None:
        """In the cache if it can be, where downloads can be hard-linked into it."""
        try:
            return str(self.enter_context(Store(self.options.cache_dir).scratch()))
        except OSError:
            return None

    def _probe(self, job: Probe) -> Probed:
        ending = self.pool.call(job, _SETUP_SECONDS)
        if isinstance(ending.answer, Probed) and not ending.answer.problem:
            return ending.answer
        limit = self.options.config.memory_limit
        hint = f" The memory limit of {limit} may be too low for OpenVINO itself." if limit else ""
        if isinstance(ending.answer, Probed):
            raise RuntimeUnavailableError(f"{ending.answer.problem}{hint}")
        raise RuntimeUnavailableError(
            f"OpenVINO can't run a one-node model: {ending.death and ending.death.cause}.{hint}"
        )

    def _open_cache(self) -> ResultCache | None:
        if not self._uses_openvino:
            return None
        path = [*self.first_on_path, *sys.path]
        libraries: dict[str, Installed | None] = {
            name: find_installed(name, path) for name in ("openvino", "onnx", "onnxruntime", "numpy")
        }
        for name, library in libraries.items():
            if (library and not library.fingerprint) or (library is None and name != "onnxruntime"):
                self.notes.append(
                    f"Results are not cached: {name} wasn't installed from a wheel, so it may change unseen."
                )
                return None
        facts = [
            own_fingerprint(),
            libraries,
            machine.cpu_identity(),
            machine.visible_cores(),
            machine.usable_cores(),
            self.options.until,
            self.options.config.memory_limit,
            memory_limits(),
            steering_variables(),
        ]
        fingerprint = hashlib.sha256(ascii(facts).encode()).digest()
        return ResultCache(self._results_folder, fingerprint, self.digester)
