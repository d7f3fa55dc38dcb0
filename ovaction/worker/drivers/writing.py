"""An encoder-decoder as a model of one call: the inputs of its encoder go in, and the tokens it writes come out."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ovaction.worker.drivers.decoder import Driver, TokenRun
from ovaction.worker.drivers.decoder_ports import Decoder
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.version import Version

MOST_TOKENS = 512


class Writer:
    """A session that decodes greedily. Any thread may call it."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self.precision = driver, driver.loaded.precision
        self._most = min(driver.decoder.longest or MOST_TOKENS, MOST_TOKENS) - 1
        _ = driver.loaded.others  # before several threads ask for them

    def run(self, inputs: list[Value]) -> list[Value]:
        driver = self._driver
        run = TokenRun(driver.decoder, driver.loaded, driver.encode(lambda _: inputs))
        return [np.array(driver.greedy(driver.decoder.start_tokens, self._most, run))]

    def new_request(self) -> Callable[[list[Value]], list[Value]]:
        return self.run


@dataclass(frozen=True, kw_only=True)
class WholeVersion(Version):
    """It has the graph and the inputs of the encoder, and the samples and the side files of the decoder."""

    decoder: Decoder

    @property
    def output_names(self) -> list[str]:
        return ["logits"]  # what its tokens speak for

    @property
    def size(self) -> int:
        return sum(part.size for part in self.decoder.parts.values())

    def compiled(self) -> Writer:
        decoder = self.decoder
        for role, part in decoder.parts.items():
            settings = replace(part.settings, properties=self.settings.properties)
            decoder = decoder.with_part(role, dataclasses.replace(part, settings=settings))
        return Writer(Driver(decoder, decoder.version.compiled()))


def whole_version(decoder: Decoder) -> WholeVersion:
    assert decoder.encoder
    fields = {field.name: getattr(decoder.encoder, field.name) for field in dataclasses.fields(Version)}
    externals = [external for part in decoder.parts.values() for external in part.file.externals]
    fields["file"] = dataclasses.replace(decoder.encoder.file, externals=externals)
    fields["model"] = replace(decoder.version.model, scorer=None)
    return WholeVersion(**fields, decoder=decoder)
