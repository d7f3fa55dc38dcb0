"""Samples as people save them become the same inputs as clean ones, or a fault that names the file."""

import io
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from labelled import parsed, put, version
from PIL import Image
from zoos import LFS_POINTER

from ovaction.config.plan import Settings
from ovaction.config.values import Preprocess
from ovaction.records.results import Port
from ovaction.worker.cases.samples.arrays import shape_for
from ovaction.worker.cases.samples.catalog import has_raw_samples, samples_of, texts_of
from ovaction.worker.cases.samples.few import few_samples
from ovaction.worker.faults import Fault
from ovaction.worker.model.values import fits

RANDOM = np.random.default_rng(0)
PHOTO = RANDOM.integers(0, 256, (6, 4, 3)).astype(np.uint8)
GREY = PHOTO[..., 0]
RAW = Preprocess(mean=0, std=1, scale=1)
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "padding": {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_id": 1,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    },
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "[PAD]": 1, "good": 2, "bad": 3, "café": 4}},
}


def taking(port, metadata=None):
    return parsed(f"({port} x) => ({port} y)", metadata=metadata)


def prepared(folder, model, files, **settings):
    model = taking(model) if isinstance(model, str) else model
    return [found.inputs for found in few_samples(version(folder, model, files, **settings))]


def refusal(folder, model, files, **settings):
    with pytest.raises(Fault) as raised:
        prepared(folder, model, files, **settings)
    assert raised.value.reason == "bad-test-data"
    return raised.value


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sound(wave, rate):
    file = io.BytesIO()
    soundfile.write(file, wave, rate, format="WAV")
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(np.rot90(PHOTO)), exif=exif)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (saved(Image.fromarray(PHOTO).convert("RGBA")), PHOTO),
        (saved(Image.fromarray(PHOTO).quantize(), transparency=b"\xff\x80"), PHOTO),
        (saved(Image.fromarray(PHOTO).convert("CMYK"), "TIFF"), PHOTO),
        (turned(), PHOTO),
        (saved(Image.fromarray(GREY)), np.dstack([GREY] * 3)),
        (saved(Image.fromarray(GREY.astype(np.uint16) * 257)), np.dstack([GREY] * 3)),
    ],
    ids=["rgba", "palette", "cmyk", "turned", "grey", "16-bit"],
)
def test_an_image_is_the_same_however_it_is_stored(tmp_path, content, expected):
    [[pixels]] = prepared(tmp_path, "uint8[1,h,w,3]", {"val/a.png": content})
    np.testing.assert_array_equal(pixels, expected[None])


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ("float[n,3,6,4]", PHOTO.transpose(2, 0, 1)[None]),
        ("float16[n,6,4,3]", PHOTO[None]),
        ("float[5,3,6,4]", [PHOTO.transpose(2, 0, 1)] * 5),
        ("float[3,6,4]", PHOTO.transpose(2, 0, 1)),
        ("uint8[6,4,3]", PHOTO),
        ("float[n,1,6,4]", np.asarray(Image.fromarray(PHOTO).convert("L"))[None, None]),
        ("float[n,6,4]", np.asarray(Image.fromarray(PHOTO).convert("L"))[None]),
        ("float[n,24]", np.asarray(Image.fromarray(PHOTO).convert("L")).reshape(1, 24)),
        ("float[n,2,2,3]", np.asarray(Image.fromarray(PHOTO).resize((2, 2), Image.Resampling.BILINEAR))[None]),
    ],
)
def test_size_and_layout_come_from_the_inputs_shape(tmp_path, port, expected):
    [[pixels]] = prepared(tmp_path, port, {"val/a.png": PHOTO}, preprocess=RAW)
    assert pixels.shape == np.shape(expected)
    np.testing.assert_array_equal(pixels, expected)


def test_the_rule_crops_reorders_and_normalises(tmp_path):
    rule = Preprocess(size=4, crop=2, mean=(1, 2, 3), std=2, scale=0.5, order="bgr")
    [[pixels]] = prepared(tmp_path, "float[n,h,w,3]", {"val/a.png": PHOTO}, preprocess=rule)
    np.testing.assert_allclose(pixels[0], (PHOTO[2:4, 1:3, ::-1] * 0.5 - [1, 2, 3]) / 2)


def test_a_rule_for_another_size_than_the_inputs_is_told_the_right_one(tmp_path):
    assert "[6, 4]" in refusal(tmp_path, "uint8[n,6,4,3]", {"val/a.png": PHOTO}, preprocess=Preprocess(size=9)).message


CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 16, "crop_pct": 0.875, "resample": 3}
VIT = {"preprocessor_config.json": {"size": 16, "resample": 2, **IMAGENET}, "config.json": {"model_type": "vit"}}
CLIP = {"size": {"shortest_edge": 18}, "crop_size": {"height": 15, "width": 15}, "resample": 3}
TIMM = {"input_size": [3, 16, 16], "crop_pct": 0.9, "mean": IMAGENET["image_mean"], "std": IMAGENET["image_std"]}
YOLO = {"imgsz": "[16, 16]", "stride": "32", "names": "{0: 'cat'}", "task": "detect"}


@pytest.mark.parametrize(
    ("files", "metadata", "side", "recorded"),
    [
        ({"preprocessor_config.json": CONVNEXT | IMAGENET}, None, 16, [-0.5253, -0.7752, 0.3219]),
        (VIT, None, 16, [-1.3473, -0.7927, 0.9319]),
        ({"preprocessor_config.json": CLIP | IMAGENET}, None, 15, [-0.5253, -0.7752, 0.3219]),
        ({"config.json": {"pretrained_cfg": TIMM}}, None, 16, [0.0056, -0.4776, 1.1062]),
        ({}, YOLO, 16, [0.4471, 0.5333, 0.4275]),
    ],
    ids=["convnext", "vit", "clip", "timm", "ultralytics"],
)
def test_values_are_those_recorded_from_the_models_own_libraries(tmp_path, files, metadata, side, recorded):
    """transformers 4.57, timm 1.0 and Ultralytics 8.4. benchmarks/preprocessing.py compares whole photos."""
    pattern = np.arange(30 * 47 * 3).reshape(30, 47, 3) ** 2 // 7 % 256
    [[[pixels]]] = prepared(tmp_path, taking("float[n,c,h,w]", metadata), files | {"val/a.png": pattern})
    assert pixels.shape == (3, side, side)
    assert [pixels[0, 0, 0], pixels[1, 5, 9], pixels[2, 11, 3]] == pytest.approx(recorded, abs=1e-4)


@pytest.mark.parametrize(
    ("port", "side_file", "rule", "to_fill"),
    [
        ("float[n,3,6,4]", None, None, "mean = [R, G, B], std = [R, G, B]"),
        ("float[n,1,6,4]", None, Preprocess(mean=0.5), "mean = 0.5, std = GREY"),
        ("float[n,3,h,w]", {"size": 224, **IMAGENET}, None, "size = [HEIGHT, WIDTH]"),
        ("float[n,3,6,4]", {"do_normalize": True}, None, "mean = [R, G, B], std = [R, G, B]"),
        ("float[n,3,6,4]", {"do_pad": True, **IMAGENET}, RAW, "mean = 0, std = 1, scale = 1, size = [HEIGHT, WIDTH]"),
    ],
)
def test_what_is_unknown_is_asked_for_and_never_guessed(tmp_path, port, side_file, rule, to_fill):
    files = {"val/a.png": PHOTO} | ({"preprocessor_config.json": side_file} if side_file else {})
    assert refusal(tmp_path, port, files, preprocess=rule).rule == (f"preprocess = {{ {to_fill} }}",)


@pytest.mark.parametrize(
    ("name", "content", "word"),
    [
        ("z.jpg", b"not a picture", "JPEG or PNG"),
        ("z.png", LFS_POINTER, "LFS"),
        ("z.png", b"", "empty"),
        ("z.ppm", b"P6 30000 30000 255 ", "limit"),
        ("z.wav", sound(np.zeros(200), 1), "120 s"),
        ("z.wav", b"RIFF", "WAV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_even_behind_the_few_that_are_prepared(tmp_path, name, content, word):
    files = {f"val/{number}.png": PHOTO for number in range(4)} | {f"val/{name}": content}
    message = refusal(tmp_path, "uint8[1,h,w,3]", files).message
    assert f"val/{name}" in message
    assert word in message


def test_a_missing_library_is_named_with_its_command(tmp_path, monkeypatch):
    put(tmp_path / "val/a.png", PHOTO)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "pip install pillow" in refusal(tmp_path, "uint8[1,h,w,3]", {}).message


def test_stereo_at_another_rate_is_mixed_resampled_and_normalised(tmp_path):
    def tone(rate):
        return np.sin(np.arange(rate // 4) * 2 * np.pi * 200 / rate) / 2

    files = {
        "val/clean.wav": sound(tone(16_000), 16_000),
        "val/stereo.wav": sound(np.stack([tone(44_100) * 1.5, tone(44_100) / 2], axis=1), 44_100),
        "preprocessor_config.json": {"sampling_rate": 16_000, "do_normalize": True},
    }
    [clean], [stereo] = prepared(tmp_path / "free", "float[n,length]", files)
    np.testing.assert_allclose(clean[0], tone(16_000) * 8**0.5, atol=1e-3)
    np.testing.assert_allclose(stereo[0, 50:-50], clean[0, 50:-50], atol=1e-2)
    [padded], _ = prepared(tmp_path / "fixed", "float[1,1,5000]", files)
    np.testing.assert_array_equal(padded[0, 0], np.pad(clean[0], (0, 1000)))
    unknown = refusal(tmp_path / "unknown", "float[n,length]", {"val/a.wav": files["val/clean.wav"]})
    assert "sampling_rate" in unknown.message


@pytest.mark.parametrize(
    ("length", "cut", "ids", "mask"),
    [("n", None, [2, 4, 0], [1, 1, 1]), ("n", 2, [2, 4], [1, 1]), (4, None, [2, 4, 0, 1], [1, 1, 1, 0])],
)
def test_text_is_cut_as_the_tokenizer_says_and_padded_only_to_a_fixed_length(tmp_path, length, cut, ids, mask):
    ports = f"(int64[1,{length}] attention_mask, int32[1,{length}] x) => (int32[1,{length}] y)"
    truncation = cut and {"max_length": cut, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    files = {"val/a.txt": "\ufeffgood café film\r\n\r\n", "tokenizer.json": TOKENIZER | {"truncation": truncation}}
    [inputs] = prepared(tmp_path, parsed(ports), files)
    assert [array.tolist() for array in inputs] == [[mask], [ids]]


def test_features_in_json_go_by_the_first_rows_order(tmp_path):
    first, second = prepared(tmp_path, "float[n,2]", {"val/a.jsonl": '{"a": 1, "b": 2}\n{"b": 2, "a": 1}'})
    assert first[0].tolist() == second[0].tolist() == [[1, 2]]


def test_texts_are_lines_and_the_column_text(tmp_path):
    files = {"val/a.txt": "one\n\ntwo", "val/b.csv": 'id,text\n1,"three,\nfour"\n', "val/c.png": PHOTO}
    assert texts_of(version(tmp_path, taking("float[1]"), files).model) == ["one", "two", "three,\nfour"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "a,label,b\n1.5,1,-2\n"),
        ("a.csv", '\ufeffa;label;b\r\n"1.5";1;-2\r\n;;\r\n'),
        ("a.csv", "\n,a, label ,b,\n0, 15E-1,1,-2,\n"),
        ("a.csv", "sep=;\r\na;label;b\r\n1.5;1;-2\r\n"),
        ("a.csv", 'label,x\n1,"[1.5, -2]"'),
        ("a.jsonl", '{"a": 1.5, "b": -2, "label": 1}\n\n'),
        ("a.jsonl", '{"x": [1.5, -2], "id": "first", "label": 1}'),
        ("a.npz", {"x": np.array([[1.5, -2], [0, 0]]), "label": np.array([1, 0])}),
        ("a.npz", {"X": np.asfortranarray([[1.5, -2], [0, 0]], ">f4"), "label": np.array([[1.0], [0]])}),
        ("a.npz", {"x": np.array([1.5, -2]), "label": np.array(1)}),
        ("a.npz", {"x": np.array([[1.5, -2]]), "label": np.array([1]), "notes": np.array([None])}),
    ],
)
def test_a_row_is_the_same_in_any_table(tmp_path, name, content):
    model = version(tmp_path, taking("float[n,2]"), {f"val/{name}": content}, labels="label")
    [features] = few_samples(model)[0].inputs
    assert (features.tolist(), features.dtype) == ([[1.5, -2]], np.float32)
    assert float(next(samples_of(model.model, "label", model.interface.inputs)).label) == 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "a;b;label\n1,5;2;1\n", ["line 2", '"1,5"']),
        ("a.csv", "Results\na,b,label\n1,2,1\n", ["line 2", "names of the columns"]),
        ("a.csv", "1.5,2,1\n1,2,1\n", ["line 1", "names the columns"]),
        ("a.csv", "a,a,label\n1,2,1\n", ['"a"']),
        ("a.csv", "id,a,b,label\n7,1,2,1\n", ["3 columns"]),
        ("a.csv", "a,b,Target\n1,2,1\n", ['"Target"']),
        ("a.csv", "a,b,label\n1,2,\n", ["line 2", '"label"']),
        ("a.csv", "a,b,label\n", ["no sample"]),
        ("a.csv", "a,é,label\n1,2,1".encode("cp1252"), ["UTF-8"]),
        ("a.csv", "a,b,label\n1,2,1".encode("utf-16-le"), ["UTF-8"]),
        ("a.csv", LFS_POINTER, ["LFS"]),
        ("a.csv", "file_name,label\n../../secret.png,1\n", ["inside the source"]),
        ("a.jsonl", '[{"a": 1}]', ["line 1", "object"]),
        ("a.png", PHOTO, ['"folder"']),
        ("a.npz", {"x": np.zeros((3, 2)), "label": np.zeros(2)}, ["3 rows"]),
        ("a.npz", {"x": np.full((3, 2), 1e300), "label": np.zeros(3)}, ["float32"]),
        ("a.npz", {"x": np.zeros((3, 2)), "label": np.array(["a", "b", "c"], object)}, ["pickle"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_table_that_is_ambiguous_or_wrong_is_named(tmp_path, name, content, words):
    message = refusal(tmp_path, "float[n,2]", {f"val/{name}": content}, labels="label").message
    assert all(word in message for word in (f"val/{name}", *words)), message


@pytest.mark.parametrize(("port", "is_raw"), [("float[n,2]", False), ("float[3,2]", False), ("float[1,2]", True)])
def test_an_npz_without_labels_stays_one_set_where_it_fits(tmp_path, port, is_raw):
    model = version(tmp_path, taking(port), {"val/a.npz": {"x": np.zeros((3, 2), np.float32)}})
    assert has_raw_samples(model.model, Settings(), model.interface.inputs) == is_raw


@given(st.lists(st.integers(1, 4), max_size=4), st.lists(st.integers(1, 4) | st.just("n"), max_size=4))
def test_a_sample_keeps_its_values_and_fits_once_the_batch_is_filled(shape, declared):
    found = shape_for(tuple(shape), Port("x", "float32", tuple(declared)))
    if found is not None:
        assert np.prod(found) == np.prod(shape)
        assert fits(found, tuple(declared)) or fits(found, (1, *declared[1:]))


def test_a_table_in_another_encoding_is_not_quoted(tmp_path):
    files = {"val/a.csv": "a,b,label\nprivate,é,1".encode("cp1252")}
    assert "private" not in refusal(tmp_path, "float[n,2]", files, labels="label").message
