"""Judges two versions of whisper-tiny on spoken clips, against optimum-intel's pipeline on both.

    python benchmarks/speech.py WORK --python EXPORT_PYTHON [--clips 50] [--old FOLDER --new FOLDER]

EXPORT_PYTHON has optimum-intel and nncf, and espeak-ng must be on the PATH. WORK keeps the clips, and the fp32 and int8
exports unless --old and --new name others. Both sides decode greedily in f32, and ovaction starts with an empty cache.
Memory is the peak of the largest process. Exits with 1 if judging takes longer than the pipeline on both versions,
or over 1.3 times the memory of judging one.
"""

import argparse
import csv
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr
from measure import OVACTION, models_of

MEMORY_LIMIT = 1.3
WHO = ("My brother", "The teacher", "A young woman", "Our neighbour", "The doctor")
WHAT = ("opened the window", "bought three apples", "wrote a long letter", "called the station", "found the key")
WHEN = ("early in the morning", "after the meeting", "before the end of the week", "on the way home")
PIPELINE = """
import json, sys
import numpy as np
from optimum.intel import OVModelForSpeechSeq2Seq
from transformers import AutoProcessor, pipeline

waves, texts = list(np.load(sys.argv[1]).values()), []
for folder in sys.argv[3:]:
    exact = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "CACHE_DIR": ""}
    model = OVModelForSpeechSeq2Seq.from_pretrained(folder, ov_config=exact)
    processor = AutoProcessor.from_pretrained(folder)
    parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    transcribe = pipeline("automatic-speech-recognition", model=model, **parts)
    texts.append([transcribe(wave, generate_kwargs={"num_beams": 1})["text"] for wave in waves])
    del model, transcribe
json.dump(texts, open(sys.argv[2], "w"))
"""


def exported(work, python, weights):
    folder = work / f"whisper-tiny-{weights}"
    if not (folder / "openvino_decoder_model.xml").exists():
        command = [python, "-m", "optimum.commands.optimum_cli", "export", "openvino", "--disable-convert-tokenizer"]
        subprocess.run([*command, "--model", "openai/whisper-tiny", "--weight-format", weights, folder], check=True)
    return folder


def spoken(folder, count):
    """Writes the clips and their metadata.csv, and gives their sentences."""
    sentences = [" ".join(words) + "." for words in itertools.product(WHO, WHAT, WHEN)]
    sentences = random.Random(0).sample(sentences, count)
    if not (folder / "metadata.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        names = [f"{number}.wav" for number in range(count)]
        for name, sentence in zip(names, sentences, strict=True):
            subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", folder / name, sentence], check=True)
        waves = [soxr.resample(*soundfile.read(folder / name, dtype="float32"), 16_000) for name in names]
        np.savez(folder / "waves.npz", *waves)
        with open(folder / "metadata.csv", "w", newline="") as file:
            csv.writer(file).writerows([("file_name", "transcription"), *zip(names, sentences, strict=True)])
    return sentences


def peak_below(pid):
    """In MiB, of the largest among this process and its descendants."""
    try:
        own = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except (OSError, IndexError):
        return 0
    return max([own, *map(peak_below, children)])


def watched(name, command, folder):
    started, peak = time.perf_counter(), 0
    with open(folder / "log.txt", "w") as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, peak_below(process.pid))
            time.sleep(0.05)
    seconds = time.perf_counter() - started
    if not ((folder / "out/results.json").exists() or (folder / "texts.json").exists()):
        sys.exit(f"{name} gave no result:\n{(folder / 'log.txt').read_text()[-2000:]}")
    print(f"{name:<32}{seconds:7.1f} s {peak:7,.0f} MiB", flush=True)
    return seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=lambda path: Path(path).absolute())
    parser.add_argument("--python", required=True, type=os.path.abspath)
    parser.add_argument("--clips", type=int, default=50)
    parser.add_argument("--old", type=os.path.abspath)
    parser.add_argument("--new", type=os.path.abspath)
    args = parser.parse_args()
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    old, new = (
        args.old or exported(args.work, args.python, "fp32"),
        args.new or exported(args.work, args.python, "int8"),
    )
    clips = args.work / f"clips-{args.clips}"
    sentences = spoken(clips, args.clips)
    flags = ["--samples", clips / "metadata.csv", "--labels", "transcription", "--cache-dir", "cache", "--out", "out"]
    with tempfile.TemporaryDirectory() as scratch:
        both, one, theirs = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(3))
        seconds, peak = watched("ovaction, two versions", [*OVACTION, "diff", old, new, *flags], both)
        _, peak_of_one = watched("ovaction, one version", [*OVACTION, "run", old, *flags], one)
        pipeline = [args.python, "-c", PIPELINE, clips / "waves.npz", "texts.json", old, new]
        their_seconds, their_peak = watched("optimum, one after the other", pipeline, theirs)
        (quality,) = (model["quality"] for model in models_of(both / "out") if model["quality"])
        rates = [error_rate(sentences, texts) for texts in json.loads((theirs / "texts.json").read_text())]
    print(f"WER {quality['old']:.4f} and {quality['new']:.4f}; of optimum's texts {rates[0]:.4f} and {rates[1]:.4f}")
    print(f"time {seconds / their_seconds:.2f} of optimum's")
    print(f"memory {peak / peak_of_one:.2f} of one version's, and {peak / their_peak:.2f} of optimum's")
    return seconds > their_seconds or peak > MEMORY_LIMIT * peak_of_one


def error_rate(sentences, texts):
    import jiwer

    from ovaction.worker.tasks.transcribe import spoken_words

    return jiwer.wer(*([" ".join(spoken_words(text)) for text in side] for side in (sentences, texts)))


if __name__ == "__main__":
    sys.exit(main())
