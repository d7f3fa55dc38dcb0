"""quantization.py WORK PYTHON [ort]: mends an int8 MobileNetV3-small. Exits with 1 if a figure misses its limit.

PYTHON is the interpreter that quantized_models.py needs, and WORK keeps that script's files. It runs `ovaction explain`
on NNCF's copy, quantizes again with the list, and times NNCF's quantize_with_accuracy_control to the same accuracy, on
as many samples as the search had. NNCF is stopped at three times the time of `explain`. With `ort` the copy is ONNX
Runtime's, and nothing is timed against NNCF.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import quantized_models as models
from measure import OVACTION, measure
from PIL import Image

SOURCE = "mobilenetv3-float"
LEAST_WON, MOST_LAYERS, MOST_TIME, PATIENCE = 0.8, 0.2, 0.5, 3


def labelled(work):
    return [(models.prepared(Image.open(path)), int(path.parent.name)) for path in sorted(work.glob("photos/*/*.png"))]


def hits_of(compiled, samples):
    hits = [float(compiled(pixels)[0].argmax() == label) for pixels, label in samples]
    return float(np.mean(hits)), hits


def accuracy_of(folder, samples):
    import openvino as ov

    [path] = (*folder.glob("model.onnx"), *folder.glob("model.xml"))
    return hits_of(ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}), samples)[0]


def quantize_again(work, out, tool):
    import nncf

    found = json.loads((out / "explain.json").read_text())
    options = {"ignored_scope": nncf.IgnoredScope(names=found["ignored_scope"])}
    options = options if tool == "nncf" else {"nodes_to_exclude": found["nodes_to_exclude"]}
    (out / "again").mkdir()
    models.MAKERS[f"mobilenetv3-{tool}"](work, out / "again", **options)


def accuracy_control(work, out, drop):
    """Leaves the time at which its plain quantization is done, since `explain` starts from a finished copy."""
    import nncf
    import openvino as ov

    def validate(compiled, samples):
        if not (out / "started").exists():
            (out / "started").touch()
        return hits_of(compiled, samples)

    model = nncf.quantize_with_accuracy_control(
        ov.Core().read_model(work / SOURCE / "model.onnx"),
        nncf.Dataset(models.calibration()),
        nncf.Dataset(labelled(work)[::2], lambda sample: sample[0]),
        validate,
        max_drop=drop,
        subset_size=models.CALIBRATION,
    )
    ov.save_model(model, out / "controlled/model.xml", compress_to_fp16=False)


def seconds_of_nncf(command, out, most):
    """None where it takes longer than that."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            time.sleep(0.1)
            if (out / "started").exists() and time.time() - (out / "started").stat().st_mtime > most:
                process.kill()
                return None
    assert process.returncode == 0
    return time.time() - (out / "started").stat().st_mtime


def compare(work, python, tool, out):
    copy, run = f"mobilenetv3-{tool}", partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    run([python, models.__file__, work, "photos", copy])
    samples = ["--samples", "photos/*/*.png", "--labels", "folder"]
    ours = measure([*OVACTION, "explain", copy, "--against", SOURCE, *samples, "--out", out], cwd=work)
    found = json.loads((out / "explain.json").read_text())
    print(found["message"], flush=True)
    if not found["layers"]:
        return True
    figures, share = found["figures"], len(found["layers"]) / found["quantized_layers"]
    won = (figures["mended"] - figures["copy"]) / (figures["source"] - figures["copy"])
    print(f"It wins back {won:.0%} with {share:.0%} of the layers: {found['trials']} trials, {ours.seconds:.0f} s.")
    run([python, __file__, "again", work, out, tool])
    photos = labelled(work)
    source, mended, again = (accuracy_of(folder, photos) for folder in (work / SOURCE, out / "mended", out / "again"))
    print(f"On all photos: the source {source:.1%}, mended {mended:.1%}, quantized again {again:.1%}.", flush=True)
    misses = won < LEAST_WON or share > MOST_LAYERS
    if tool != "nncf":
        return misses
    command = [python, __file__, "control", work, out, str(max(source - mended, 0.01))]
    theirs = seconds_of_nncf(command, out, PATIENCE * ours.seconds)
    if theirs is None:
        print(f"NNCF's accuracy control had not got as far after {PATIENCE * ours.seconds:.0f} s.")
        return misses
    print(f"NNCF's accuracy control takes {theirs:.0f} s, and gives {accuracy_of(out / 'controlled', photos):.1%}.")
    print(f"ovaction takes {ours.seconds / theirs:.2f} of its time.")
    return misses or ours.seconds > MOST_TIME * theirs


def main(*arguments):
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    match arguments:
        case ["again", work, out, tool]:
            return quantize_again(Path(work), Path(out), tool)
        case ["control", work, out, drop]:
            return accuracy_control(Path(work), Path(out), float(drop))
        case [work, python] | [work, python, "ort"]:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
                return int(compare(Path(work).absolute(), python, "ort" if arguments[2:] else "nncf", Path(folder)))
    return __doc__


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
