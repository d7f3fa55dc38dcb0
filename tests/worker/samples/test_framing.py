"""Images are padded and letterboxed as the models' own pipelines do it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import parsed, version
from PIL import Image

from ovaction.config.values import Preprocess
from ovaction.worker.cases.samples.few import few_samples
from ovaction.worker.cases.samples.pictures import Framing, framed, framing_for, placement_of, upright_size
from ovaction.worker.cases.samples.sample import Sample

RED = np.full((4, 8, 3), (255, 0, 0), np.uint8)
RAW = {"mean": 0, "std": 1, "scale": 1}


def prepared(folder, port, metadata=None, more="", files=None, **settings):
    model = parsed(f"({port} x{more}) => ({port} y)", metadata=metadata)
    [found] = few_samples(version(folder, model, {"val/a.png": RED} | (files or {}), **settings))
    return [value[0] for value in found.inputs]


@pytest.mark.parametrize(
    ("fit", "pad", "column"),
    [
        ("letterbox", None, [114, 114, 255, 255, 255, 255, 114, 114]),
        ("corner", 7, [255, 255, 255, 255, 7, 7, 7, 7]),
        ("stretch", None, [255] * 8),
    ],
)
def test_the_rule_fits_and_pads(tmp_path, fit, pad, column):
    [planes] = prepared(tmp_path, "float[1,3,8,8]", preprocess=Preprocess(fit=fit, pad=pad, **RAW))
    assert planes[0, :, 0].tolist() == column


@pytest.mark.parametrize(
    ("port", "shape", "ink"),
    [("h,w", (48, 320), 96), ("8,40", (8, 40), 16), ("8,10", (8, 10), 10), ("200,w", (200, 400), 400)],
)
def test_a_reader_gets_its_line_in_bgr_and_padded_with_zeros(tmp_path, port, shape, ink):
    [planes] = prepared(tmp_path, f"float[n,3,{port}]", {"character": "a\nb"})
    assert planes.shape == (3, *shape) and not planes[..., ink:].any()
    assert np.allclose(planes[..., :ink].transpose(1, 2, 0), [-1, -1, 1])


def test_model_info_says_how_to_resize_and_normalise(tmp_path):
    info = {"model_type": "ssd", "resize_type": "fit_to_window", "mean_values": "55 0 0", "scale_values": "2 1 1"}
    [planes] = prepared(tmp_path, "float[1,3,8,8]", {f"model_info {key}": value for key, value in info.items()})
    assert planes[0, :, 0].tolist() == [100] * 4 + [-27.5] * 4


@pytest.mark.parametrize(("longest", "shape"), [(100, (6, 12)), (10, (5, 10))])
def test_a_detr_gets_its_size_its_mask_and_the_size_for_its_boxes(tmp_path, longest, shape):
    size = {"shortest_edge": 6, "longest_edge": longest}
    config = {"image_processor_type": "DetrImageProcessor", "size": size, "do_pad": True, "do_normalize": False}
    more = ", int64[n,64,64] pixel_mask, int64[n,2] orig_target_sizes"
    planes, mask, sizes = prepared(tmp_path, "float[n,3,h,w]", None, more, {"preprocessor_config.json": config})
    assert planes.shape[1:] == shape and sizes.tolist() == [*shape[::-1]] and mask.shape == (64, 64) and mask.all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_the_size_of_a_turned_photo_is_that_of_the_upright_one(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RED).save(tmp_path / f"a.{suffix}", exif=exif)
    assert upright_size(Sample("a", path=str(tmp_path / f"a.{suffix}"))) == (8, 4)


SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(SIZES, SIZES, st.booleans())
def test_the_placement_is_where_the_pixels_are(own, size, crops):
    framing = Framing(size, "cover", size) if crops else framing_for("letterbox", size)
    pixels = framed(Image.new("RGB", own[::-1], "white"), framing, Sample("a"))[..., 0]
    frame, (top, left), (height, width) = placement_of(own, framing)
    expected = np.zeros(frame, bool)
    expected[max(top, 0) : top + height, max(left, 0) : left + width] = True
    assert np.array_equal(pixels == 255, expected)
