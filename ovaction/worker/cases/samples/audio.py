"""Turns a sound into the waveform that a model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ovaction.records.results import Port
from ovaction.worker.cases.samples.sample import Sample
from ovaction.worker.faults import bad_data
from ovaction.worker.model.reading import library, reading
from ovaction.worker.model.values import Value
from ovaction.worker.runtimes.side_files import SideFiles

MAX_SECONDS = 120
_MAX_VALUES = MAX_SECONDS * 192_000 * 2
_FIX = "Save it as WAV or FLAC."


def opened_sound(sample: Sample) -> Any:
    """Only its header is read."""
    soundfile, path = library("soundfile", "Audio"), str(sample.path)
    with reading(sample.name, path, "audio", _FIX):
        sound = soundfile.SoundFile(path.encode(errors="surrogateescape"))
    seconds = sound.frames / sound.samplerate
    if not 0 < seconds <= MAX_SECONDS or sound.frames * sound.channels > _MAX_VALUES:
        sound.close()
        limit = f"A sound must last up to {MAX_SECONDS} s, in at most {_MAX_VALUES:,} values"
        raise bad_data(f"{sample.name} lasts {seconds:.0f} s. {limit}. Cut it.", "a sound is too long or empty")
    return sound


class AudioInputs:
    def __init__(self, ports: Sequence[Port], side_files: SideFiles) -> None:
        file, config = side_files.preprocessor("feature_extractor")
        self._is_mask = ["mask" in port.name.lower() for port in ports]
        if self._is_mask.count(False) != 1 or config.get("feature_size", 1) != 1 or "num_mel_bins" in config:
            message = "The model takes more than a plain waveform, such as a spectrogram or a state."
            raise bad_data(f"{message} Make its inputs in a scorer's prepare.", "the model takes no waveform")
        self._rate = config.get("sampling_rate")
        if not (isinstance(self._rate, int) and 0 < self._rate <= 384_000):
            fix = f'Put a {file} beside it, such as {{"sampling_rate": 16000, "do_normalize": false}}.'
            raise bad_data(f"The rate at which the model takes audio is unknown. {fix}", "the rate is unknown")
        # What the library does where its own file doesn't say.
        self._normalises = config.get("do_normalize", "Wav2Vec2" in str(config.get("feature_extractor_type")))
        length = (ports[self._is_mask.index(False)].shape or ("?",))[-1]
        self._length = length if isinstance(length, int) and length > 1 else None
        side_files.use(file, ("sampling_rate", "do_normalize", "feature_extractor"))

    def __call__(self, sample: Sample) -> list[Value]:
        with opened_sound(sample) as sound, reading(sample.name, str(sample.path), "audio", _FIX):
            wave = sound.read(dtype="float32", always_2d=True).mean(axis=1)
            if sound.samplerate != self._rate:
                wave = library("soxr", "Audio at another rate").resample(wave, sound.samplerate, self._rate)
        wave = wave[: self._length]
        if self._normalises:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        spare = (0, (self._length or len(wave)) - len(wave))
        return [np.pad(np.ones_like(wave) if is_mask else wave, spare) for is_mask in self._is_mask]
