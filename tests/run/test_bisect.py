import json
import math
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import onnx
import openvino
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wheels import own_build
from zoos import X, add, add_good, add_unsupported, graph_model, node, one_op, ovaction, write

from ovaction.run.bisect import ReleaseStates, next_release

# Each release is the installed OpenVINO, but for the operators that it refuses to compile. The last is slow at Ceil,
# and the last two take Sin for Cos.
REFUSING = """
get_version = lambda: "{version}-1-test"
from openvino import opset13
_compile = Core.compile_model
def _refuse(self, model, *more):
    if {refused} & {{op.get_type_name() for op in model.get_ops()}}:
        raise RuntimeError("No kernel fits")
    for op in model.get_ops():
        if op.get_type_name() == "Cos" and "{version}" in ("2030.9.0", "2030.10.0"):
            op.output(0).replace(opset13.sin(op.input_value(0)).output(0))
    global _is_slow
    _is_slow = "{version}" == "2030.10.0" and any(op.get_type_name() == "Ceiling" for op in model.get_ops())
    return _compile(self, model, *more)
def _wait(self, wait=InferRequest.wait):
    wait(self)
    sum(range(10**6 * _is_slow))
InferRequest.wait = _wait
Core.compile_model = _refuse
"""
RELEASES = {
    "2030.1.0": [],
    "2030.2.0": ["Abs"],
    "2030.9.0": ["Floor"],
    "2030.10.0": ["Abs", "Floor"],
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Gives pip's environment, and the paths that were asked for."""
    folder, asked = tmp_path_factory.mktemp("index"), []
    links = ['<a href="openvino-2030.3.0-py3-none-any.whl" data-yanked="broken">x</a>']
    links += [f'<a href="openvino-{name}">x</a>' for name in ("2030.4.0-py3-none-win_amd64.whl", "2030.5.0.tar.gz")]
    (folder / "openvino").mkdir()
    for version, refused in RELEASES.items():
        wheel = own_build(folder / "openvino", REFUSING.format(version=version, refused=set(refused)), version)
        links.append(f'<a href="{wheel.name}">x</a>')
    write(folder / "openvino/index.html", "<!DOCTYPE html>" + "\n".join(links))

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        unset = {name: "" for name in os.environ if name.startswith("PIP_")}
        yield unset | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}"}, asked
        server.shutdown()


@pytest.fixture(scope="module")
def bisection(index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bisect")
    add_good(folder / "zoo/healthy")
    add(folder / "zoo/slowed", graph_model([node("Ceil", ["x"], ["y"])]), [X], [-(-X // 1)])
    add_unsupported(folder / "zoo/always broken")
    for name, operator, truth in (("a `b` <c>", "Abs", abs(X)), ("floor", "Floor", -X // 1)):
        nodes = [node("Neg", ["x"], ["t"]), node(operator, ["t"], ["y"], "culprit")]
        add(folder / "zoo" / name, graph_model(nodes), [X], [truth])
    for operator in ("Cos", "Tanh"):
        source = write(folder / "source.onnx", one_op(operator))
        openvino.save_model(openvino.Core().read_model(source), folder / "irs" / f"{operator}.xml")
    releases = ("--good", "2030.1", "--bad", "2030.10.0")
    done = ovaction(folder, "bisect", "zoo", "irs", *releases, "--out", "out", env=index[0])
    assert done.code == 0, done.output
    content = json.loads((done.out / "bisect.json").read_text())
    return done, {model["id"].removesuffix("/model.onnx"): model for model in content["models"]}


def test_each_model_gets_its_own_first_bad_release(bisection):
    done, models = bisection
    assert {name: (model["last_good"], model["first_bad"]) for name, model in models.items()} == {
        "healthy": (None, None),
        "Tanh.xml": (None, None),
        "Cos.xml": ("2030.2.0", "2030.9.0"),
        "always broken": (None, None),
        "a `b` <c>": ("2030.1.0", "2030.2.0"),
        "slowed": ("2030.9.0", "2030.10.0"),
        "floor": ("2030.2.0", "2030.9.0"),
    }
    assert json.loads((done.out / "bisect.json").read_text())["format"] == 1


def test_against_a_release_a_model_with_no_truth_is_held_to_the_older_one(bisection, index):
    releases = ("--openvino", "2030.9.0", "--against", "openvino:2030.2.0")
    done = ovaction(bisection[0].out.parent, "run", "irs", *releases, "--max-slowdown", "0", env=index[0])
    assert done.verdicts == {"Cos.xml": "changed", "Tanh.xml": "ok"}
    assert done.models["Tanh.xml"]["change"]["drift"] == 0


def test_models_share_each_install_and_unusable_releases_are_never_fetched(bisection, index):
    fetched = sorted(path for path in index[1] if not path.endswith("/"))
    assert fetched == sorted(f"/openvino/openvino-{version}-py3-none-any.whl" for version in RELEASES)


def test_a_model_that_is_good_again_for_a_while_is_said_to_be(bisection):
    done, models = bisection
    model = models["a `b` <c>"]
    assert list(model["releases"].values()) == ["good", "bad", "good", "bad"]
    assert model["notes"][0] in done.output
    assert models["floor"]["notes"] == []


def test_the_report_has_the_node_and_what_the_reproducer_gave_on_both_releases(bisection):
    done, models = bisection
    folder = done.out / models["a `b` <c>"]["folder"]
    assert [found.op_type for found in onnx.load(folder / "repro/model.onnx").graph.node] == ["Abs"]
    summary, on_bad, on_good = (folder / "report.md").read_text().split("$ pip install ")
    for fact in ("Last good release: 2030.1.0", "First bad release: 2030.2.0", "`culprit` (`Abs`)", "No kernel fits"):
        assert fact in summary
    assert "`` a `b` <c>/model.onnx ``" in summary
    assert on_bad.startswith("openvino==2030.2.0")
    assert "No kernel fits\n(exit code 1)" in on_bad
    assert on_good.startswith("openvino==2030.1.0")
    assert "0 of 6 values are outside" in on_good
    assert "(exit code 0)" in on_good


def test_a_slowdown_has_its_ratio_and_a_reproducer_that_prints_the_time(bisection):
    done, models = bisection
    report = (done.out / models["slowed"]["folder"] / "report.md").read_text()
    assert "times as long as on 2030.1.0" in report
    assert report.count("The quickest of ") == 2


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        ("2030.2.0", "2030.1.0", "--bad"),
        ("2024.6.0", "2030.1.0", "2025.0.0"),
        ("yesterday", "2030.1.0", "yesterday"),
    ],
)
def test_releases_that_cant_be_searched_are_refused(tmp_path, index, good, bad, said):
    add_good(tmp_path / "zoo/m")
    done = ovaction(tmp_path, "bisect", "zoo", "--good", good, "--bad", bad, env=index[0])
    assert (done.code, said in done.output) == (2, True), done.output


def test_a_users_folder_is_not_replaced(tmp_path, index):
    mine = write(tmp_path / "out/regressions/notes.txt", "mine")
    assert ovaction(tmp_path, "bisect", ".", "--good", "2030.1.0", "--out", "out", env=index[0]).code == 2
    assert mine.exists()


def search(truths):
    histories = [ReleaseStates({0: "good", len(truth) - 1: "bad"}) for truth in truths]
    while (position := next_release(histories)) is not None:
        for history, truth in zip(histories, truths, strict=True):
            assert position not in history.states
            history.states[position] = truth[position]
    return histories


@given(st.integers(2, 40), st.data())
def test_each_regression_costs_no_more_installs_than_halving_does(count, data):
    firsts = data.draw(st.lists(st.integers(1, count - 1), min_size=1, max_size=5))
    histories = search([["good"] * first + ["bad"] * (count - first) for first in firsts])
    assert [(history.last_good + 1, history.first_bad) for history in histories] == [(n, n) for n in firsts]
    assert len(histories[0].states) - 2 <= len(set(firsts)) * math.ceil(math.log2(count - 1))


@given(st.lists(st.sampled_from(["good", "bad", "unknown"]), max_size=12))
def test_only_releases_that_couldnt_be_judged_lie_between_the_two_that_are_named(middle):
    truth = ["good", *middle, "bad"]
    (history,) = search([truth])
    assert (truth[history.last_good], truth[history.first_bad]) == ("good", "bad")
    assert {truth[position] for position in history.between} <= {"unknown"}
