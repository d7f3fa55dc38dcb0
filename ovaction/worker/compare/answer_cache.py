"""Keeps a version's outputs for the samples from run to run."""

import hashlib
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeGuard

import msgspec

from ovaction.cache.builds import find_installed, preparing_libraries
from ovaction.config.identity import identity_of
from ovaction.config.plan import Settings
from ovaction.models import Model
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.preparing import Preparer
from ovaction.worker.drivers.calls import Called, runs_plainly
from ovaction.worker.model.values import Value, fingerprint, packed, unpacked
from ovaction.worker.runtimes.version import Version

Replies = Iterator[tuple[ListedSample, Called]]

_CHUNK = 50  # samples in an entry of the cache
_MOST_CACHED = 64 * 2**10  # bytes of one sample's outputs


class CachedAnswers:
    """What a version answered in an earlier run. The other side's are the same for every pull request."""

    def __init__(self, version: Version, prepare: Preparer) -> None:
        self._context = version.context
        self._identity = _identity_of(version, prepare) if self._context.setup.cache else None

    def through(
        self,
        samples: Sequence[ListedSample],
        ask: Callable[[Sequence[ListedSample]], Replies],
        recall: bool,
    ) -> Replies:
        """Those that are recalled come first."""
        unknown = []
        for start in range(0, len(samples), _CHUNK):
            chunk = samples[start : start + _CHUNK]
            known = self._context.recall(self._key(chunk), list[list[bytes]]) if recall and self._identity else None
            if known:
                yield from zip(chunk, map(unpacked, known), strict=True)
            else:
                unknown.append(chunk)
        asked = ask([sample for chunk in unknown for sample in chunk])
        for chunk in unknown:
            small = []
            for sample, answer in itertools.islice(asked, len(chunk)):
                if self._identity and _is_small(answer):
                    small.append([packed(value) for value in answer])
                yield sample, answer
            if len(small) == len(chunk) and self._context.repeatable:
                self._context.remember(self._key(chunk), small)

    def _key(self, chunk: Sequence[ListedSample]) -> bytes:
        return hashlib.sha256(b"".join([self._identity or b"", *(sample.digest for sample in chunk)])).digest()


def _is_small(answer: Called) -> TypeGuard[list[Value]]:
    return isinstance(answer, list) and sum(getattr(value, "nbytes", math.inf) for value in answer) <= _MOST_CACHED


def _identity_of(version: Version, prepare: Preparer) -> bytes | None:
    """None where more than files, settings and installed libraries shape the answers."""
    own = version.settings
    openvino = find_installed("openvino", sys.path)
    if prepare.scorer or not (runs_plainly(version) and openvino and openvino.fingerprint):
        return None
    settings = Settings(precision=own.precision, properties=own.properties, frontend=own.frontend)
    model = Model("", version.model.path, side_files=prepare.side_files.paths, parts=version.model.decoding_parts)
    identity = identity_of(model, settings)
    borrowed = [(list(files.paths), files.entries) for files in prepare.side_files.in_turn]
    facts = (
        identity.outline,
        openvino,
        preparing_libraries(),
        version.interface,
        prepare.rules,
        own.task,  # it says what the calls are
        borrowed,
        fingerprint(prepare.ruled),
    )
    files = version.context.digest_of([*identity.paths, *(external.path for external in version.file.externals)])
    return files and hashlib.sha256(ascii(facts).encode() + msgspec.msgpack.encode(identity.settings) + files).digest()
