import re
import tomllib

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html
from msgspec.structs import replace
from reports.runs import (
    HOSTILE,
    LOST,
    NODE,
    changed,
    changed_run,
    changes_full_of,
    labelled,
    mismatch,
    mixed_run,
    nine_changes,
    no_inputs,
    passed,
    rarer_changes,
    run_full_of,
    run_of,
    unchanged,
    unsupported,
)

from ovaction.config.schema import parse_config
from ovaction.errors import ConfigError
from ovaction.records.changes import ModelDifference, Timing
from ovaction.records.runs import Removed, Selection, Weakening
from ovaction.reports.evidence import advice
from ovaction.reports.markdown import render_markdown
from ovaction.reports.quoting import code, prose

COMMENT = 65_000
PIECES = [
    *"`|\\*_~<>[]()!#@&$:.-=+'\" \n\r\ta1",
    "```",
    "www.",
    "a.com",
    "http://",
    "<b>",
    "::",
    "##[",
    "1.",
    "[1, 2]",
    "\xa0",
]
markup = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join)


def rendered(markdown):
    """As GitHub would, but with raw HTML let through, so that any that escapes shows."""
    page = cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE)
    return html.fromstring(f"<div>{page}</div>")


def assert_inert(markdown):
    page = rendered(markdown)
    own = {"div", "h3", "h4", "p", "ul", "li", "strong", "em", "code", "pre", "details", "summary"}
    assert {element.tag for element in page.iter()} <= own | {"table", "thead", "tbody", "tr", "th", "td"}
    assert len(page.findall(".//h3")) == 1
    assert not re.search(r"[@#$<\[]|:\w+:|://", "".join(page.xpath("//text()[not(ancestor::code)]")))
    assert not re.search(r"(?m)^\s*::|##\[|\r", markdown)
    assert all(
        re.fullmatch(r"[\d,]+", cell.text) for cell in page.xpath("//table[.//th = 'Device']//td[position() > 1]")
    )
    return page


def in_view(run):
    """The text that shows before anything is unfolded."""
    page = rendered(render_markdown(run, COMMENT, "https://example.com/runs/1"))
    return "".join(page.xpath("//text()[not(ancestor::details) or parent::summary]"))


def names_in_view(run):
    return rendered(render_markdown(run, COMMENT)).xpath("//li[not(ancestor::details)]/code[1]/text()")


def test_what_closes_the_gate_is_in_view_and_the_rest_is_folded():
    assert names_in_view(mixed_run()) == ["broke", "abort", "unheard", "loosened", "gone", "wobbly", "mended"]
    page = rendered(render_markdown(mixed_run(), COMMENT, "https://example.com/runs/1"))
    assert page.xpath("//a/@href") == ["https://example.com/runs/1"]
    assert page.xpath("//details//code[. = 'expected']")
    assert not page.xpath("//pre[not(ancestor::details)]")


@pytest.mark.parametrize("model", [*nine_changes().models, *changed_run().models], ids=lambda model: model.id)
def test_one_changed_model_takes_at_most_80_words(model):
    change = model.change and replace(model.change, timing=model.change.timing or Timing("too-quick"))
    run = run_of(replace(model, change=change), unchanged(), against="git:main (abc1234)")
    assert len(in_view(run).split()) <= 80


def test_nine_changed_models_take_at_most_300_words_and_have_a_line_each():
    assert len(in_view(nine_changes()).split()) <= 300
    assert sorted(names_in_view(nine_changes())) == [model.id for model in nine_changes().models]


def test_each_piece_of_advice_comes_once():
    regressed = [mismatch(name, "regressed") for name in "ab"]
    text = in_view(run_of(changed("c"), changed("d"), *regressed))
    assert [rendered(prose(advice(model))).text_content().strip() in text for model in (changed(), regressed[0])] == [
        True,
        True,
    ]
    assert (text.count("labels"), text.count("xfail")) == (1, 1)
    assert "labels" not in in_view(run_of(labelled()))


def test_what_was_not_checked_is_one_line_in_view():
    (line,) = [line for line in in_view(rarer_changes()).splitlines() if "--exclude" in line]
    assert all(word in line for word in ("ir/model.xml", "ml-ops", "3 models", "^big/"))
    assert "--include" in in_view(run_of(passed(), selection=Selection(include=("good",))))


def test_a_removed_model_is_listed_once():
    removed, weakened = (Removed("gone", "CPU", "f32"),), (Weakening("removed model", "gone", "No source has it."),)
    assert names_in_view(run_of(passed(), removed=removed, weakened=weakened)) == ["gone"]


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_text(text):
    assert_inert(render_markdown(run_full_of(text), 1_000_000))
    assert_inert(render_markdown(changes_full_of(text), 1_000_000))


@settings(max_examples=60)
@given(markup)
def test_any_markup_in_any_field_stays_text(text):
    assert_inert(render_markdown(run_full_of(text), 1_000_000))
    assert_inert(render_markdown(changes_full_of(text), 1_000_000))


@settings(max_examples=500)
@given(markup)
def test_quoting_loses_nothing_but_quotes_and_makes_no_element(text):
    text = text.replace("\r", "").replace("\t", "")
    for quoted in (code(text), prose(text)):
        page = rendered(f"- {quoted} end")
        assert [element.tag for element in page.iter() if element.tag != "code"] == ["div", "ul", "li"]
        shown, given = (re.sub(r'[\s"]', "", one) for one in (page.text_content(), text))
        assert shown == given + "end"


def test_a_set_name_in_quotes_reads_as_plain_words():
    assert prose('on the set "generated inputs (seed 0)".') == 'on the set "generated inputs (seed 0)".'


def test_a_sentence_keeps_its_plain_words_and_sets_the_rest_as_code():
    text = 'set_0: "y" (float32, 2x2) at [0, 1]: got 6.7e-05. Try atol=8, GH-1, abc1234 or @me.'
    assert (
        prose(text) == 'set_0: "y" (float32, 2x2) at `[0, 1]`: got 6.7e-05. Try `atol=8`, `GH-1`, `abc1234` or `@me`.'
    )


@pytest.mark.parametrize("causes", [1, 40, 10_000])
def test_ten_thousand_failures_fit_and_each_is_shown_or_counted(causes):
    models = [unsupported(f"zoo/模型-{i}", "regressed", cause=f"Op{i % causes}") for i in range(10_000)]
    weakened = (Weakening("new xfail", "sneaky", "execute"),)
    text = render_markdown(run_of(*models, weakened=weakened), COMMENT)
    assert COMMENT / 2 < len(text.encode()) <= COMMENT
    evidence = text.partition("<summary>Evidence")[2].partition("</details>")[0]
    (left_out,) = re.findall(r"_([\d,]+) more left out", evidence)
    assert evidence.count("`zoo/") + int(left_out.replace(",", "")) == 10_000
    assert "weakens" in text.splitlines()[0]
    assert assert_inert(text).xpath("/html/body/div/ul//code[. = 'sneaky']")
    assert "ovaction run 'my models'" in text


def test_a_flood_of_one_weakening_hides_no_other():
    same = [Weakening("looser tolerance", f"m{i}", "rtol rose") for i in range(1800)]
    distinct = [Weakening("changed outputs", f"m{i}", f"digest {i}") for i in range(5000)]
    text = render_markdown(run_of(passed(), weakened=(*distinct, *same, Weakening("new skip", "rare", ""))), COMMENT)
    assert "`rare`" in text
    assert text.count("rtol rose") == 1
    assert "and 1,799 more" in text
    assert "more left out" in text


def test_many_models_that_share_a_line_still_name_their_operator():
    models = [mismatch(f"m{i}", diagnosis=NODE) for i in range(50)]
    assert NODE.op_type in in_view(run_of(*models))


@given(st.integers(0, 12_000))
def test_any_limit_is_kept(limit):
    text = render_markdown(run_full_of("é" * 400), limit)
    assert len(text.encode()) <= limit
    assert text.count("<details>") == text.count("</details>")
    assert limit < 200 or ("Gate failed" in text and "left out" in text)


def test_huge_fields_crowd_out_no_regression():
    huge = "x" * 200_000
    removed = tuple(Removed(f"gone{i}", "CPU", "f32") for i in range(5000))
    run = run_of(mismatch("broke", message=huge), command=("run", huge), notes=(huge,) * 200, removed=removed)
    text = render_markdown(run, COMMENT)
    assert len(text.encode()) <= COMMENT
    assert "`broke`" in text
    assert "ovaction run" not in text


def rules_in(page):
    return tomllib.loads("\n".join(page.xpath("//pre[@lang = 'toml']//text()")))["model"]


def test_the_offered_rules_accept_only_what_is_changed_and_only_with_a_reason():
    page = assert_inert(render_markdown(changed_run(), COMMENT))
    assert [rule["match"] for rule in rules_in(page)] == ["./frozen", "./retrained", "./heavy"]
    (rules,) = page.xpath("//details//pre[@lang = 'toml']//text()")
    with pytest.raises(ConfigError, match="reason"):
        parse_config(rules.encode(), "ovaction.toml")
    assert len(parse_config(rules.replace('""', '"Retrained"').encode(), "ovaction.toml").model) == 3


@pytest.mark.parametrize("count", [200, 3000])
def test_many_changed_models_keep_their_lines_before_their_rules_and_details(count):
    models = [changed(f"vision/family-{i}/model.onnx", replaces=f"v{i}") for i in range(count)]
    page = assert_inert(render_markdown(run_of(*models), COMMENT))
    assert len(page.xpath("//li[strong]")) >= 200
    assert len(page.xpath("//li[not(ancestor::details)]")) == 20
    assert page.xpath("//pre/code[starts-with(., 'ovaction accept')]")
    assert len(rules_in(page)) >= 50


def test_a_run_in_which_no_model_changed_is_green_and_lists_none():
    run = run_of(unchanged("a"), unchanged("b"), against="git:main")
    assert names_in_view(run) == []
    assert "✅" in in_view(run)
    assert "git:main" in in_view(run)


def test_an_alert_comes_before_all_else_and_only_once():
    alert = "The baseline matches no model."
    text = render_markdown(run_of(changed(), warnings=("Another.", alert), alerts=(alert,)), COMMENT)
    assert text.count(alert) == 1
    assert text.index(alert) < text.index("retrained") < text.index("Another.")


def test_a_suggested_rule_is_set_apart_for_pasting_unless_it_has_the_shapes_that_fail():
    model = no_inputs(message="Give its shapes:", rule=("seed = 1",))
    assert rules_in(assert_inert(render_markdown(run_of(model), COMMENT))) == [{"match": "./bare", "seed": 1}]
    baked = replace(model, verdict="regressed", change=changed(difference=ModelDifference(lost=LOST)).change)
    assert "seed = 1" not in render_markdown(run_of(baked), COMMENT)
    assert "1x20" in in_view(run_of(baked))
