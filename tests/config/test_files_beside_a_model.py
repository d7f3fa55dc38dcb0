import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovaction.config.options import Options
from ovaction.config.plan import plan_for
from ovaction.config.schema import parse_config
from ovaction.config.tolerance_files import MAX_TOLERANCE_FILE_BYTES, parse_tolerances, rules_digest
from ovaction.models import DataSet, Model, ShippedData

SETS = (DataSet("set"),)
RULE = '[[model]]\nmatch = "m.onnx"\n'


@pytest.fixture
def plan(tmp_path):
    def plan(files, config="", sets=SETS):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        model = Model("m.onnx", str(tmp_path / "m.onnx"), ShippedData(sets, tuple(str(tmp_path / n) for n in files)))
        return plan_for(model, Options(config=parse_config(config.encode(), "c")))

    return plan


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.json", '\ufeff{"rtol": 1e-6, "atol": null, "model_name": "x"}'),
        ("data.json", '{"rtol": "1e-6"}'),
        ("config.txt", "post_processing:true\r\n relative_per_sample_tolerance : 1e-6\r\n"),
        ("data.json", '{"RTOL": 1e-6}'),
        ("data.json", '{"relative-tolerance": 0.000001}'),
        ("data.json", '{"relTol": 1E-06}'.encode("utf-16")),
        ("DATA.JSON", '{"rtol": 1e-6}'),
        ("Config.txt", "relative_per_sample_tolerance:1e-6"),
        ("config.txt", "relative_per_sample_tolerance = 1e-6"),
        ("config.txt", "# rtol: 5\nRelative_Per_Sample_Tolerance\t1e-6  # tight"),
        ("config.txt", 'caf\xe9: yes\r"rtol": "1e-6",'.encode("latin-1")),
        ("config.txt", "--rtol=.000001".encode("utf-16")),
    ],
)
def test_a_tolerance_is_read_in_each_spelling(plan, name, content):
    found = plan({name: content})
    assert (found.settings.rtol, found.settings.atol) == (1e-6, None)
    assert (found.settings.problem, found.warnings) == (None, ())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.json", '{"text": "a"}\n{"text": "rtol"}\n'),
        ("data.json", '[{"label": "Bristol", "total": 1}]'),
        ("data.json", "{}"),
        ("data.json", "[" * 100_000),
        ("config.txt", "café: yes\nprotocol = 2\natoll: Bikini".encode("latin-1")),
        ("config.txt", bytes(range(256))),
    ],
    ids=range(6),
)
def test_another_programs_file_is_left_alone(plan, name, content):
    assert plan({name: content}).settings == plan({}).settings
    assert plan({name: content}).warnings == plan({name: content}, sets=()).warnings == ()


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("data.json", '{"rtol": 1e-6,}', "not JSON"),
        ("data.json", "{'atol': 1e-6}", "not JSON"),
        ("data.json", '{"atol": true}', "not a number"),
        ("data.json", '{"atol": NaN}', "not a number"),
        ("data.json", '{"ovaction": {"format": 99}}', "newer ovaction"),
        ("config.txt", "per_sample_tolerance: 0,001", '"0,001"'),
        ("config.txt", "rtol = -1", "not a number"),
        ("config.txt", "rtol = 1%", "not a number"),
    ],
)
def test_a_tolerance_that_cant_be_read_is_a_problem(plan, name, content, said):
    problem = plan({name: content}).settings.problem
    assert problem.startswith(name) and said in problem


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"data.json": '{"tolerance": 1e-6}'}, '"tolerance" in data.json was not read'),
        ({"data.json": '{"outputs": {"y": {"rtol": 1e-6}}}'}, "Move it to the top level"),
        ({"data.json": '[{"rtol": 1e-6}]'}, "Move it to the top level"),
        ({"config.txt": "per_sampel_tolerance:1"}, "was not read"),
        ({"data.json": ""}, "is empty"),
        ({"config.txt": "atol:1\natol:2"}, "more than once"),
        ({"config.txt": "atol:1", "data.json": '{"atol": 2}'}, "The atol in config.txt was not used"),
        ({"config.txt": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"data.json": " " * (MAX_TOLERANCE_FILE_BYTES + 1)}, "not searched"),
    ],
    ids=range(9),
)
def test_what_looks_like_a_tolerance_and_is_not_used_draws_a_warning(plan, files, said):
    found = plan(files)
    assert found.settings.problem is None
    assert [said in warning for warning in found.warnings] == [True]


def test_a_tolerance_file_beside_a_model_with_no_data_draws_a_warning(plan):
    found = plan({"data.json": '{"atol": 2}'}, sets=())
    assert found.settings.atol is None and "this model has none" in found.warnings[0]


@given(st.sampled_from(["data.json", "config.txt"]), st.sampled_from([b"", b'{"rtol":', b"atol="]), st.binary())
def test_any_bytes_give_sound_tolerances_or_a_problem(name, start, rest):
    assert all(0 <= value <= 1e300 for value in parse_tolerances(name, start + rest).tolerances.values())


def test_input_rules_draw_a_warning_unless_the_recording_followed_them(plan):
    config = RULE + "inputs.x.range = [0, 1]"
    bare = plan({}, config, sets=())
    recording = {
        "data.json": json.dumps({"ovaction": {"format": 2, "outputs": {}, "rules": rules_digest(bare.settings.inputs)}})
    }
    assert bare.warnings == plan(recording, config).warnings == ()
    assert "record --overwrite" in plan(recording, RULE + "inputs.x.range = [0, 2]").warnings[0]
    assert "input rules (x) were not used" in plan({}, config).warnings[0]


def test_samples_stay_in_the_zoo_and_a_glob_that_finds_none_says_so(tmp_path):
    for name in ("zoo/m/s/2.npz", "zoo/m/s/1.npz", "zoo/m/s/notes.txt", "zoo/shared.npz", "outside.npz"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "zoo/m/link.npz").symlink_to(tmp_path / "outside.npz")
    model = msgspec.structs.replace(Model("m/m.onnx", f"{tmp_path}/zoo/m/m.onnx"), roots=(f"{tmp_path}/zoo",))

    def found(pattern):
        plan = plan_for(model, Options(config=parse_config(f'{RULE}samples = "{pattern}"'.encode(), "c")))
        return [path.removeprefix(f"{tmp_path}/zoo/") for path in plan.model.samples], " ".join(plan.warnings)

    assert found("s/*") == (["m/s/1.npz", "m/s/2.npz"], "")
    assert found("../*.npz") == (["shared.npz"], "")
    for pattern, said in (("t/*", "matches no"), ("*.npz", "outside"), ("../../*.npz", "outside"), ("/**", "outside")):
        samples, warning = found(pattern)
        assert samples == [] and said in warning
