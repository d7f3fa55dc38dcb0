import re

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html
from reports.runs import HOSTILE, NODE, mismatch, mixed_run, passed, run_full_of, run_of, unsupported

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
    assert all(re.fullmatch(r"[\d,]+", cell.text) for cell in page.xpath("//td[position() > 1]"))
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


@settings(max_examples=60)
@given(markup)
def test_any_markup_in_any_field_stays_text(text):
    assert_inert(render_markdown(run_full_of(text), 1_000_000))


@settings(max_examples=500)
@given(markup)
def test_quoting_loses_no_character_and_makes_no_element(text):
    text = text.replace("\r", "").replace("\t", "")
    for quoted in (code(text), prose(text)):
        page = rendered(f"- {quoted} end")
        assert [element.tag for element in page.iter() if element.tag != "code"] == ["div", "ul", "li"]
        assert "".join(page.text_content().split()) == "".join(text.split()) + "end"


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
