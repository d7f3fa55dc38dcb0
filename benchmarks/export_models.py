"""export_models.py DIR [NAME ...]: exports real models with the usual tools, each into DIR/NAME.

Without names it exports all. A model that another is made from is exported too, and one that exists is kept.
It needs an environment of its own, because the exporters' pins clash with the project's:

    pip install torch==2.13.0 transformers==4.57.6 optimum-onnx==0.1.0 optimum-intel==1.27.0 nncf==3.4.0 \\
        openvino==2026.5.1 onnxruntime==1.32.0 onnx-ir==1.2.0 onnxslim==0.1.99 scikit-image==0.26.0 pillow soundfile

ir/distilgpt2-stateful gets its tokenizer and detokenizer as IR only beside openvino-tokenizers, which needs the
OpenVINO of its own release: openvino-tokenizers==2026.4.1.0 with openvino==2026.4.1.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

GPT2 = "distilbert/distilgpt2"


def optimum_onnx(model: str, task: str, out: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(model, out, task=task)


def stateful(out: Path) -> None:
    from optimum.exporters.openvino import main_export

    main_export(GPT2, out, task="text-generation-with-past", convert_tokenizer=True)


def int8(source: Path, out: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source / "model.onnx", out / "model.onnx")


def int4(source: Path, out: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    # GPT-2's layers are exported as Gemm, and the quantizer takes only MatMul.
    model = ONNXModel(onnx.load(source / "model.onnx"))
    model.replace_gemm_with_matmul()
    quantizer = MatMulNBitsQuantizer(model.model, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(out / "model.onnx"))


def ovc(source: Path, out: Path) -> None:
    command = [sys.executable, "-m", "openvino.tools.ovc", source / "model.onnx", "--output_model", out / "model.xml"]
    subprocess.run(command, check=True)


def nncf_int8(source: Path, out: Path) -> None:
    import nncf
    import openvino as ov
    from skimage import data
    from transformers import AutoImageProcessor

    process = AutoImageProcessor.from_pretrained(source)
    photos = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0])
    samples = [process(photo, return_tensors="np")["pixel_values"] for photo in photos]
    model = nncf.quantize(ov.convert_model(source / "model.onnx"), nncf.Dataset(samples), subset_size=len(samples))
    ov.save_model(model, out / "model.xml", compress_to_fp16=False)


def preprocessed(source: Path, out: Path) -> None:
    import openvino as ov
    from openvino.preprocess import PrePostProcessor, ResizeAlgorithm

    config = json.loads((source / "preprocessor_config.json").read_text())
    builder = PrePostProcessor(ov.convert_model(source / "model.onnx", input=[-1, 3, 224, 224]))
    image = builder.input()
    image.tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC")).set_spatial_dynamic_shape()
    image.model().set_layout(ov.Layout("NCHW"))
    steps = image.preprocess().convert_element_type(ov.Type.f32).resize(ResizeAlgorithm.RESIZE_LINEAR)
    steps.scale(255.0).mean(config["image_mean"]).scale(config["image_std"])
    ov.save_model(builder.build(), out / "model.xml", compress_to_fp16=False)


EXPORTED: dict[str, Callable[[Path], None]] = {
    "distilgpt2/fp32": partial(optimum_onnx, GPT2, "text-generation-with-past"),
    "distilgpt2/no-cache": partial(optimum_onnx, GPT2, "text-generation"),
    "resnet-50": partial(optimum_onnx, "microsoft/resnet-50", "image-classification"),
    "sst2": partial(optimum_onnx, "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"),
    "ir/distilgpt2-stateful": stateful,
    "vit": partial(optimum_onnx, "google/vit-base-patch16-224", "image-classification"),
    "wav2vec2": partial(optimum_onnx, "facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
    "smollm2/fp32": partial(optimum_onnx, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
}
DERIVED: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "distilgpt2/int8": ("distilgpt2/fp32", int8),
    "distilgpt2/int4": ("distilgpt2/fp32", int4),
    "ir/resnet-50-ovc": ("resnet-50", ovc),
    "ir/resnet-50-nncf": ("resnet-50", nncf_int8),
    "ir/resnet-50-preprocessed": ("resnet-50", preprocessed),
}
NAMES = [*EXPORTED, *DERIVED]


def export(root: Path, name: str) -> Path:
    folder = root / name
    if folder.exists():
        return folder
    # Renamed when complete, so that an interrupted export isn't kept.
    out = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(out, ignore_errors=True)
    if name in DERIVED:
        origin, derive = DERIVED[name]
        source = export(root, origin)
        shutil.copytree(source, out, ignore=shutil.ignore_patterns("model.onnx*"))
        derive(source, out)
    else:
        out.mkdir(parents=True)
        EXPORTED[name](out)
    return out.rename(folder)


if __name__ == "__main__":
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    match sys.argv[1:]:
        case [root, *names] if not root.startswith("-") and set(names) <= set(NAMES):
            for name in names or NAMES:
                print(export(Path(root), name), flush=True)
        case _:
            sys.exit(f"{__doc__}\nNames: {', '.join(NAMES)}")
