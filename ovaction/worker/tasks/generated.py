"""What an encoder-decoder writes for a sound or a picture, as text."""

import dataclasses
from typing import Any

from ovaction.worker.cases.samples.audio import opened_sound, window_of
from ovaction.worker.cases.samples.listing import ListedSample
from ovaction.worker.cases.samples.text import ENCODING_KEYS, TOKENIZER, Tokenizer
from ovaction.worker.drivers.decoder_ports import tokens_in
from ovaction.worker.drivers.writing import WholeVersion
from ovaction.worker.faults import bad_data
from ovaction.worker.tasks.task import Agreed, Evidence, Outputs, Tally, Task, TaskSetup
from ovaction.worker.tasks.transcribe import Transcript, Transcription

_NEVER_ENDS = "(never ends) "


def task_for(setup: TaskSetup) -> Task[Any] | None:
    return GeneratedText(setup, setup.version) if isinstance(setup.version, WholeVersion) else None


class GeneratedText(Transcription):
    why_guessing = "Check the labels, and the model's generation_config.json and preprocessor_config.json."

    def __init__(self, setup: TaskSetup, version: WholeVersion) -> None:
        super().__init__(setup, of_speech=all(port.name != "pixel_values" for port in version.interface.inputs))
        if TOKENIZER not in setup.side_files.paths:
            raise bad_data(f"It has no {TOKENIZER} to turn its tokens into text. Put the one that it uses beside it.")
        self._tokenizer, self._ends = Tokenizer(setup.side_files.paths[TOKENIZER]), version.decoder.end_tokens
        if not self._ends:
            raise bad_data("Its end token is unknown. Put its generation_config.json, with eos_token_id, beside it.")
        # Whisper's timestamps follow this token, and are no text.
        self._last = min(tokens_in(version.decoder.generation.get("no_timestamps_token_id")), default=2**63)
        self.outputs = set(version.output_names)
        self.cut_off: set[ListedSample] = set()
        self._refuse_long_clips()

    def _refuse_long_clips(self) -> None:
        """By their headers, before any is decoded."""
        window = window_of(self.setup.side_files)
        for sample in (listed.read() for listed in self.setup.samples if window and listed.in_new):
            if sample.path:
                opened_sound(sample, window).close()

    def answer(self, sample: ListedSample, outputs: Outputs, *more: Outputs) -> Transcript:
        tokens = outputs["logits"].tolist()
        self.setup.side_files.use(TOKENIZER, (*ENCODING_KEYS, "decoder"), tokens)
        words = [token for token in tokens if token < self._last and token not in self._ends]
        text = self._tokenizer.decode(words, special=False)
        if tokens[-1] in self._ends:
            return Transcript(text)
        self.cut_off.add(sample)
        return Transcript(_NEVER_ENDS + text.strip())

    def tally(self, sample: ListedSample, answer: Transcript | None) -> Tally:
        """Each word is wrong where it never ends. Its hundreds of insertions would drown all other samples."""
        return super().tally(sample, None if sample in self.cut_off else answer)

    def agreement(self, evidence: Evidence[Transcript]) -> Agreed:
        def answer(sample: ListedSample) -> Transcript | None:
            is_endless = sample in self.cut_off and evidence.new(sample) != evidence.old(sample)
            return None if is_endless else evidence.new(sample)

        return super().agreement(dataclasses.replace(evidence, new=answer))
