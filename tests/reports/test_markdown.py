import re
import tomllib

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html
from reports.runs import (
    HOSTILE,
    NODE,
    changed,
    changed_run,
    changes_full_of,
    mismatch,
    mixed_run,
    no_inputs,
    passed,
    run_full_of,
    run_of,
    unchanged,
    unsupported,
)

from ovaction.records.runs import Removed, Weakening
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
    assert all(re.fullmatch(".\xa0[a-z]+", cell.text) for cell in page.xpath("//table[.//th = 'Verdict']//td[2]"))
    return page


def test_the_answer_comes_first_and_the_command_last():
    text = render_markdown(mixed_run(), COMMENT, "https://example.com/runs/1")
    assert text.startswith("### ❌ Gate failed: 1 regressed, 2 failing")
    order = ["Regressed (1)", "block3/mod", "Failing (2)", "Weakened checks", "Fixed (1)", "| Passed", "Known failures"]
    assert sorted(order, key=text.index) == order
    assert text.endswith("```sh\novaction run 'my models'\n```\n")
    page = rendered(text)
    assert page.xpath("//a/@href") == ["https://example.com/runs/1"]
    assert page.xpath("//details//code[. = 'expected']")
    assert not page.xpath("//details//code[. = 'broke']")
    assert "left out" not in text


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
def test_quoting_loses_no_character_and_makes_no_element(text):
    text = text.replace("\r", "").replace("\t", "")
    for quoted in (code(text), prose(text)):
        page = rendered(f"- {quoted} end")
        assert [element.tag for element in page.iter() if element.tag != "code"] == ["div", "ul", "li"]
        assert "".join(page.text_content().split()) == "".join(text.split()) + "end"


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
    left_out = re.findall(r"_([\d,]+) (?:more|models? with [\d,]+ other causes?) left out", text)
    assert text.count("`zoo/") + sum(int(number.replace(",", "")) for number in left_out) == 10_000
    assert "weakens" in text.splitlines()[0]
    assert assert_inert(text).xpath("/html/body/div/ul//code[. = 'sneaky']")
    assert text.endswith("'my models'\n```\n")


def test_a_flood_of_one_weakening_hides_no_other():
    same = [Weakening("looser tolerance", f"m{i}", "rtol rose") for i in range(1800)]
    distinct = [Weakening("changed outputs", f"m{i}", f"digest {i}") for i in range(5000)]
    text = render_markdown(run_of(passed(), weakened=(*distinct, *same, Weakening("new skip", "rare", ""))), COMMENT)
    assert "New skip for `rare`" in text
    assert text.count("rtol rose") == 1
    assert "and 1,790 more" in text
    assert "more left out" in text


def test_a_model_whose_details_do_not_fit_still_names_its_node():
    models = [mismatch(f"m{i}", diagnosis=NODE) for i in range(50)]
    assert render_markdown(run_of(*models), 8000).count("block3/mod") == 50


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
    assert text.endswith("is too long; see `results.json`.\n")


def rules_in(page):
    return tomllib.loads("\n".join(page.xpath("//pre[@lang = 'toml']//text()")))["model"]


def test_the_changed_models_lead_and_the_rules_that_accept_them_follow():
    page = assert_inert(render_markdown(changed_run(), COMMENT))
    assert page.findtext(".//h4") == "Changed models (5)"
    rows = [
        [cell.text_content().replace("\N{MULTIPLICATION SIGN}", "x") for cell in row]
        for row in page.find(".//table").iter("tr")
    ]
    retrained = "opset 13 to 17; 1 more Conv; the weight fc.weight; moves from Gemm, tensor 49 of 49"
    retrained += " | 2.00x | 1.01x (0.98 to 1.04) | 1.02x"
    assert [" | ".join(row).replace("\xa0", " ") for row in rows] == [
        "Model | Verdict | Interface | Drift | Top-1 | Graph | Size | Time | Memory",
        f"retrained | ❌ changed | same | 3.2% | 99.9% | {retrained}",
        "frozen | ❌ changed | breaks | not comparable |  |  |  |  | ",
        "heavy | ❌ changed | same | none |  | same | 1.00x | 1.52x (1.45 to 1.60) slower | 2.00x",
        f"quantized | ✅ accepted | same | 3.2% | 99.9% | {retrained}",
        "resaved | ✅ passes | same | none |  | same | 1.00x | too quick | ",
    ]
    assert [rule["match"] for rule in rules_in(page)] == ["./retrained", "./frozen", "./heavy"]
    for text in ("batch was dynamic", "No inputs suit", "compile time 1.30", "ovaction accept", "Reason: int8 for"):
        assert text in page.text_content()
    assert "Not judged: time (too quick), memory (too little" in page.text_content()
    assert not page.xpath("//code[. = 'same']")


@pytest.mark.parametrize("count", [200, 3000])
def test_many_changed_models_keep_their_rows_before_their_rules_and_details(count):
    text = render_markdown(run_of(*(changed(f"vision/family-{i}/model.onnx") for i in range(count))), COMMENT)
    page = assert_inert(text)
    rows = len(page.xpath("//table[.//th = 'Verdict']/tbody/tr"))
    assert rows >= 200
    assert rows == count or f"_{count - rows:,} more left out" in text
    assert len(page.xpath("//tr[not(ancestor::details)] | //li[not(ancestor::details)]")) < 20
    assert page.xpath("//pre[not(ancestor::details)]/code[starts-with(., 'ovaction accept')]")
    assert len(rules_in(page)) >= 50


def test_a_run_in_which_no_model_changed_is_green_and_lists_none():
    text = render_markdown(run_of(unchanged("a"), unchanged("b"), against="git:main"), COMMENT)
    assert text.startswith("### ✅ Gate passed: no model changed, out of 2 models\n\nAgainst: `git:main`")
    assert not re.search("(?i)skipped|`a`|no value", text)


def test_an_alert_comes_before_all_else_and_only_once():
    alert = "The baseline matches no model."
    text = render_markdown(run_of(changed(), warnings=("Another.", alert), alerts=(alert,)), COMMENT)
    assert text.count(alert) == 1
    assert text.index(alert) < text.index("Changed models") < text.index("Another.")


def test_a_rule_that_a_message_ends_with_is_set_apart_for_pasting():
    message = 'Give its shapes:\n[[model]]\nmatch = "./bare"\nseed = 1'
    page = assert_inert(render_markdown(run_of(no_inputs(message=message, rule=("seed = 1",))), COMMENT))
    assert rules_in(page) == [{"match": "./bare", "seed": 1}]
    assert page.text_content().count("seed") == 1
