import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcmatch import glob

from ovaction.config import matching
from ovaction.config.matching import GlobIndex, matcher
from ovaction.config.options import Options
from ovaction.config.plan import plan_for, unmatched_rules
from ovaction.config.schema import to_config
from ovaction.models import Model

NAMES = st.sampled_from(["a", "b", "ab", "abcdefg", "a.b", ".a", "[a]", "a*", "!a", "{a,b}", "-a", "~"])
IDS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
PIECES = st.one_of(NAMES, st.sampled_from(["/", "/", "./", "*", "**", "?", "[ab]", "[!a]", "\\*", "\\[", "[", "]"]))
PATTERNS = st.lists(PIECES, min_size=1, max_size=4).map("".join)


@given(st.lists(PATTERNS, max_size=12), IDS)
def test_the_index_finds_what_trying_every_pattern_would(patterns, model_id):
    expected = [position for position, pattern in enumerate(patterns) if matcher(pattern)(model_id)]
    assert GlobIndex(patterns).matching(model_id) == expected


@given(IDS, IDS)
def test_a_pattern_with_no_wildcard_matches_as_a_glob_would(pattern, model_id):
    whole = pattern if "/" in pattern else f"**/{pattern}"
    for tried in (model_id, f"{pattern}/{model_id}", f"{model_id}/{pattern}"):
        expected = glob.globmatch(tried, [whole, f"{whole}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB)
        assert matcher(pattern)(tried) == expected


@pytest.mark.parametrize("form", ["zoo/net-{}/model.onnx", "net-{}", "zoo/**/net-{}/*", "*-{}"])
def test_each_of_many_models_is_tried_on_few_of_many_rules(form, monkeypatch):
    count, tried = 1600, []
    monkeypatch.setattr(matching, "matcher", lambda pattern: lambda model_id: tried.append(pattern))
    index = GlobIndex([form.format(number) for number in range(count)])
    for number in range(count):
        index.matching(f"zoo/net-{number}/model.onnx")
    assert count <= len(tried) < 6 * count


@pytest.mark.parametrize("in_pattern", ["NFC", "NFD"])
@pytest.mark.parametrize("in_id", ["NFC", "NFD"])
def test_an_accent_matches_in_either_form(in_pattern, in_id):
    word, model_id = unicodedata.normalize(in_pattern, "café"), unicodedata.normalize(in_id, "café/m.onnx")
    rules = [{"match": word, "atol": 1}, {"match": f"{word}/*", "rtol": 2}, {"match": "caf?", "seed": 3}]
    options = Options(config=to_config({"model": rules, "include": [word]}, "c"), xfail=(word,))
    plan = plan_for(Model(model_id, "/nowhere/m.onnx"), options)
    assert (plan.settings.atol, plan.settings.rtol, plan.settings.seed, plan.xfail.test) == (1, 2, 3, "import")
    assert options.selects(model_id) and unmatched_rules(options, [model_id]) == []
    assert not Options(config=to_config({"exclude": [word]}, "c")).selects(model_id)
