import pytest
from zoos import add_good, write

from ovaction.cli.one_model import one_model
from ovaction.config.options import load_options
from ovaction.errors import SourceError
from ovaction.run.resources import RunResources

RULE = '[[model]]\nmatch = "{}"\nrtol = 0.125\n'


@pytest.fixture
def picked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("vision/net", "vision/subnet", "net", "net (v2)+"):
        add_good(tmp_path / "zoo" / name)

    def pick(config="", **flags):
        write(tmp_path / "ovaction.toml", config)
        with RunResources(load_options(None, flags)) as resources:
            return one_model(resources)

    return pick


@pytest.mark.parametrize("named", ["zoo/vision/net/model.onnx", "zoo/vision/net"])
@pytest.mark.parametrize(
    ("sources", "model_id"),
    [
        ('sources = ["zoo"]\nexclude = ["net"]\n', "vision/net/model.onnx"),
        ('sources = ["mine=zoo"]\n', "mine/vision/net/model.onnx"),
        ("", "vision/net/model.onnx"),
        ("", "zoo/vision/net/model.onnx"),
    ],
)
def test_a_named_model_gets_the_id_and_the_rules_that_it_has_in_a_run(picked, named, sources, model_id):
    plan = picked(sources + RULE.format(model_id), sources=[named])
    assert (plan.model.id, plan.settings.rtol) == (model_id, 0.125)


def test_with_no_source_or_rule_to_go_by_a_file_has_the_id_that_a_run_of_it_gives(picked):
    assert picked(sources=["zoo/net/model.onnx"]).model.id == "zoo/net/model.onnx"


@pytest.mark.parametrize("model_id", ["net/model.onnx", "net (v2)+/model.onnx"])
def test_an_id_as_a_report_prints_it_picks_that_model_alone(picked, model_id):
    assert picked(sources=["zoo"], include=[model_id]).model.id == model_id
    assert picked('sources = ["zoo"]', include=[model_id]).model.id == model_id


def test_several_models_are_refused_with_their_ids(picked):
    with pytest.raises(SourceError, match=r"(?s)not 2\..*vision/subnet/model\.onnx"):
        picked(sources=["zoo"], include=["vision"])
