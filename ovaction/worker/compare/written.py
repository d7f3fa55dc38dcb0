"""The samples of an encoder-decoder, which go to its encoder."""

import functools
from collections.abc import Iterator

from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.compare.engine import Reply, Side
from ovaction.worker.compare.samples import SampleSeries
from ovaction.worker.drivers.decoder import Driver
from ovaction.worker.drivers.decoder_ports import Decoder
from ovaction.worker.drivers.encoder import takes_text
from ovaction.worker.drivers.writing import Writer, whole_version
from ovaction.worker.faults import Fault, bad_data
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.sessions import Session
from ovaction.worker.tasks.perplexity import Text


class WrittenSamples(SampleSeries):
    """Sounds and pictures are transcribed by this series. Texts are sources of passages, and are judged in tokens."""

    def __init__(self, old: Decoder | None, new: Decoder) -> None:
        super().__init__(whole_version(old) if old else None, whole_version(new))
        self._old, self._new = old, new
        self.are_texts = takes_text(new)

    def replies(self, side: Side, session: Session) -> Iterator[tuple[ListedSample, Reply | Fault]]:
        decoder = self._old if self._old and side == "old" else self._new
        return super().replies(side, Writer(Driver(decoder, session)))

    @functools.cached_property
    def texts(self) -> list[Text]:
        """Each sample as a source, with its right output where that is to give a perplexity. Raises a Fault."""
        texts = []
        for listed in self.samples:
            sample = listed.read()
            if self.are_texts and listed.in_new:
                self.prepare["new"](sample)
            if self.are_texts and isinstance(sample.label, list | dict):
                raise bad_data(f"The label of {sample.name} is no text. Set labels to the column of right outputs.")
            target = str(sample.label) if self.are_texts and listed.has_label else None
            source = functools.partial(self._source, listed)
            texts.append(Text(target, listed.in_old, source, listed.name, str(sample.fields.get("text", ""))))
        return texts

    def _source(self, listed: ListedSample, decoder: Decoder) -> list[Value]:
        return self.prepare["old" if decoder is self._old else "new"](listed.read()).inputs


def written_samples(old: Decoder | None, new: Decoder) -> WrittenSamples | None:
    """None unless it is an encoder-decoder with samples. An .npz is a set of inputs for one part."""
    paths = [path for decoder in filter(None, (old, new)) for path in decoder.version.model.samples]
    has_samples = any(not path.lower().endswith(".npz") for path in paths)
    return WrittenSamples(old, new) if new.encoder and has_samples else None
