"""Turns a sound into the waveform that a model takes, or into Whisper's features."""

import math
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
# The usual value of each key, and the largest.
_WHISPER = {
    "chunk_length": (30, MAX_SECONDS),
    "n_fft": (400, 2048),
    "hop_length": (160, 2048),
    "feature_size": (80, 512),
}


def window_of(side_files: SideFiles) -> int | None:
    """How many seconds a model with Whisper's features hears. None for any other."""
    config = side_files.preprocessor("feature_extractor")[1]
    return _size(config, "chunk_length") if config.get("feature_extractor_type") == "WhisperFeatureExtractor" else None


def _size(config: dict[str, Any], key: str) -> int:
    usual, most = _WHISPER[key]
    size = config.get(key, usual)
    if type(size) is not int or not usual // 8 <= size <= most:
        raise bad_data(f"The {key} of its feature extractor must be a whole number from {usual // 8} to {most}.")
    return size


def opened_sound(sample: Sample, window: int | None = None) -> Any:
    """Only its header is read. `window` is how many seconds the model hears."""
    soundfile, path = library("soundfile", "Audio"), str(sample.path)
    with reading(sample.name, path, "audio", _FIX):
        sound = soundfile.SoundFile(path.encode(errors="surrogateescape"))
    seconds = sound.frames / sound.samplerate
    if not 0 < seconds <= MAX_SECONDS or sound.frames * sound.channels > _MAX_VALUES:
        sound.close()
        limit = f"A sound must last up to {MAX_SECONDS} s, in at most {_MAX_VALUES:,} values"
        raise bad_data(f"{sample.name} lasts {seconds:.0f} s. {limit}. Cut it.", "a sound is too long or empty")
    if window and seconds > window:
        sound.close()
        problem = f"{sample.name} lasts {math.ceil(10 * seconds) / 10:g} s, and the model hears only {window} s"
        raise bad_data(f"{problem}. Cut it, and its transcript.", "a sound is too long or empty")
    return sound


class LogMel:
    """Whisper's spectrogram, on Slaney's mel scale."""

    def __init__(self, config: dict[str, Any], rate: int) -> None:
        self._frame, self._hop = _size(config, "n_fft"), _size(config, "hop_length")
        self._length = _size(config, "chunk_length") * rate
        # The scale is linear up to 1 kHz, where it has 15, and logarithmic from there to 8 kHz.
        step = math.log(6.4) / 27
        mels = np.linspace(0, 15 + math.log(8) / step, _size(config, "feature_size") + 2)
        edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))[:, None]
        bins = np.linspace(0, rate // 2, self._frame // 2 + 1)
        low, middle, high = edges[:-2], edges[1:-1], edges[2:]
        slopes = np.minimum((bins - low) / (middle - low), (high - bins) / (high - middle))
        self._bands = np.maximum(slopes, 0) * 2 / (high - low)

    def __call__(self, wave: Value) -> Value:
        padded = np.pad(np.pad(wave, (0, self._length))[: self._length], self._frame // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self._frame)[:: self._hop][:-1]
        # Most of a short clip is padding, whose power is 0.
        heard = frames[: (len(wave) + self._frame) // self._hop + 1]
        power = np.abs(np.fft.rfft(heard * np.hanning(self._frame + 1)[:-1])) ** 2
        bands = np.pad(np.einsum("bf,tf->bt", self._bands, power), ((0, 0), (0, len(frames) - len(heard))))
        logs = np.log10(np.maximum(bands, 1e-10))
        return ((np.maximum(logs, logs.max() - 8) + 4) / 4).astype(np.float32)


class AudioInputs:
    def __init__(self, ports: Sequence[Port], side_files: SideFiles) -> None:
        file, config = side_files.preprocessor("feature_extractor")
        self._is_mask = ["mask" in port.name.lower() for port in ports]
        self._window = window_of(side_files)
        takes_more = not self._window and (config.get("feature_size", 1) != 1 or "num_mel_bins" in config)
        if self._is_mask.count(False) != 1 or takes_more or (self._window and any(self._is_mask)):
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
        self._features = LogMel(config, self._rate) if self._window else None
        side_files.use(
            file, ("sampling_rate", "do_normalize", "feature_extractor", *(_WHISPER if self._window else ()))
        )

    def __call__(self, sample: Sample) -> list[Value]:
        with opened_sound(sample, self._window) as sound, reading(sample.name, str(sample.path), "audio", _FIX):
            wave = sound.read(dtype="float32", always_2d=True).mean(axis=1)
            if sound.samplerate != self._rate:
                wave = library("soxr", "Audio at another rate").resample(wave, sound.samplerate, self._rate)
        wave = wave if self._features else wave[: self._length]
        if self._normalises:
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        if self._features:
            return [self._features(wave)]
        spare = (0, (self._length or len(wave)) - len(wave))
        return [np.pad(np.ones_like(wave) if is_mask else wave, spare) for is_mask in self._is_mask]
