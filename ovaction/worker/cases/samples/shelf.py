"""Keeps samples on disk, in chunks, since one trip there costs as much as many rows do."""

import functools
import pickle
from collections.abc import Callable

from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.context import Context

_CHUNK_BYTES = 2**16


class Shelf:
    """Readers share what they are given, so none may change it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._chunks: list[Callable[[], bytes]] = []
        self._open: list[Sample] = []
        self._length = 1  # of the next chunk, by the size of the last
        self._chunk = functools.lru_cache(2)(self._read_chunk)

    def put(self, sample: Sample) -> Callable[[], Sample]:
        read = functools.partial(Shelf._read, self, len(self._chunks), len(self._open))
        self._open.append(sample)
        if len(self._open) == self._length:
            packed = pickle.dumps(self._open, pickle.HIGHEST_PROTOCOL)
            self._chunks.append(self._context.put_aside(packed))
            self._open, self._length = [], min(2 * self._length, 1 + self._length * _CHUNK_BYTES // len(packed))
        return read

    def _read(self, chunk: int, position: int) -> Sample:
        return (self._chunk(chunk) if chunk < len(self._chunks) else self._open)[position]

    def _read_chunk(self, number: int) -> list[Sample]:
        samples: list[Sample] = pickle.loads(self._chunks[number]())
        return samples
