"""Finding a model on the page, and keeping one's place."""

import re
from urllib.parse import quote

from msgspec.structs import replace
from playwright.sync_api import expect
from reports.page.reading import copied, names, opened, row, tile, unfold
from reports.runs import MISS, NODE, changed, mismatch, mixed_run, passed, run_of, unchanged, unsupported

from ovaction.records.results import Operator
from ovaction.records.runs import Weakening


def test_search_and_filters_narrow_the_list(show):
    page = show(mixed_run())
    search = page.get_by_label("Search models")
    search.fill("BLOCK3 broke")
    expect(names(page)).to_have_text(["broke"])
    search.fill("generated seed")
    expect(page.locator(".evidence")).to_contain_text("seed 7")
    expect(page.locator(".evidence")).to_contain_text("(measured noise)")
    search.fill("nothing like it")
    expect(page.get_by_text("No model matches.")).to_be_visible()
    search.fill("")
    page.locator(".tile.known").click()
    expect(names(page)).to_have_text(["expected", "shifted"])
    page.locator(".tile.known").click()
    page.get_by_label("With warnings").check()
    expect(names(page)).to_have_text(["vacuous"])


def test_a_filter_says_what_it_hides_from_a_search_and_gives_it_back(show):
    convolution = passed("resnet", operators=(Operator("ai.onnx", "Conv", 11, 1),))
    page = show(run_of(convolution, *(unsupported(f"u{i}", cause=f"Op{i}") for i in range(30))))
    page.locator(".overview .choice").press("Enter")
    expect(page.locator(".group > summary").first).to_be_focused()
    page.get_by_label("Search models").fill("op:Conv")
    expect(page.locator(".empty")).to_have_count(0)
    expect(page.locator(".hidden-by")).to_contain_text(re.compile(r"Failing.* 1 "))
    page.locator(".hidden-by button").press("Enter")
    expect(names(page)).to_have_text(["resnet"])
    expect(row(page, "resnet").locator("summary").first).to_be_focused()
    expect(page.locator(".hidden-by")).to_have_count(0)


def test_one_device_can_be_picked(show):
    page = show(run_of(passed(), mismatch("good", device="GPU")))
    page.get_by_label("Device").select_option("GPU")
    expect(names(page)).to_have_text(["good on GPU"])
    expect(page.locator(".hidden-by")).to_contain_text(re.compile(r"GPU.* 1 "))
    expect(unfold(page, "good on GPU").locator(".foot")).to_contain_text("GPU, f32")


def test_an_operator_leads_to_its_models(show):
    page = show(mixed_run())
    page.get_by_role("tab", name="Operators").click()
    expect(page.locator(".cloud")).to_have_text("Abs")
    page.get_by_role("button", name="custom::Unheard").first.click()
    expect(names(page)).to_have_text(["unheard", "expected"])


def test_the_keyboard_alone_finds_and_opens_a_model(show):
    page = show(run_of(passed("alpha"), passed("beta-1"), passed("beta-2")))
    for key in ("/", *"beta", "Enter", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".model[open] .name")).to_have_text("beta-2")
    expect(page.locator(".model[open] > summary")).to_be_focused()
    expect(page.locator(".evidence")).to_contain_text("rtol=0.001")
    page.get_by_role("tab", name="Models").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_text("ovaction run 'my models'")).to_be_visible()


def test_keys_leave_the_search_and_go_past_the_last_drawn_row(show):
    page = show(run_of(*(passed(f"m{i:02}") for i in range(25))))
    expect(page.get_by_text("Keys: / to search")).to_be_visible()
    for key in ("/", "m", "Escape", *"j" * 23, "k", "Enter"):
        page.keyboard.press(key)
    expect(opened(page)).to_have_text("m21")
    expect(page.get_by_label("Search models")).to_have_value("m")
    for key in ("/", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(opened(page)).to_have_text(["m00", "m21"])


def test_eighteen_thousand_models_draw_few_elements_and_all_can_be_found(show):
    failures = [unsupported(f"bad/{i}", cause=f"Op{i % 3000}") for i in range(9000)]
    page = show(run_of(*failures, *(passed(f"good/{i}.onnx") for i in range(9000))))
    expect(page.locator(".group")).to_have_count(3000)
    expect(page.locator(".model")).to_have_count(0)
    page.locator("h2.good", has_text="Values match").click()
    page.locator(".more:not([hidden])").click()
    expect(page.locator(".name", has_text="good/")).to_have_count(220)
    page.locator(".search input").fill("good/8999.")
    expect(names(page)).to_have_text(["good/8999.onnx"])
    expect(page.locator("[role=status]")).to_have_text("1 of 18,000")


def test_a_link_opens_on_its_model_however_far_down_it_is(show):
    wanted = "zz/a+b &model=c  #é%20.onnx"
    crowd = [unsupported(f"m{i}", cause=f"Op{i % 40}") for i in range(400)]
    rare = [unsupported(name, cause="Rare") for name in (*"abcdefgh", wanted)]
    page = show(run_of(*crowd, *rare), f"#model={quote(wanted, safe='')}")
    expect(opened(page)).to_be_in_viewport()
    assert opened(page).inner_text() == wanted  # as drawn, so its two spaces are kept
    assert copied(page, page.get_by_role("button", name="Copy link")) == page.url
    page.goto(page.url.partition("#")[0] + "#model=100%")
    expect(page.get_by_text("This report has no model 100%.")).to_be_visible()


def test_a_link_to_a_model_that_is_open_goes_to_it_and_to_no_other(show):
    page = show(run_of(*(changed(f"m{i}") for i in range(9))))
    for name in ("m0", "m8", "m4"):
        unfold(page, name)
    page.evaluate("scrollTo(0, 0)")
    page.goto(page.url.partition("#")[0] + "#model=m8")
    expect(row(page, "m8").locator(".name")).to_be_in_viewport()
    expect(opened(page)).to_have_text(["m0", "m4", "m8"])


def test_a_link_tells_the_results_of_one_model_apart(show):
    run = run_of(passed(), mismatch("good", device="GPU"))
    page = show(run, "#model=good")
    expect(opened(page)).to_have_text("good on GPU")
    page.locator("h2", has_text="Values match").click()
    unfold(page, "good on CPU")
    page = show(run, "#" + page.url.partition("#")[2])
    expect(page.locator(".wanted .name")).to_have_text("good on CPU")


def test_back_and_reload_keep_the_search_the_model_and_the_tab(show):
    page = show(run_of(passed("alpha"), passed("beta-1"), passed("beta-2")))
    search = page.get_by_label("Search models")
    search.press_sequentially("beta")
    page.get_by_text("beta-2").click()
    page.get_by_role("tab", name="Operators").click()
    assert page.url.endswith("#model=beta-2&tab=operators&q=beta")
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_text("Operators")
    page.go_back()
    expect(opened(page)).to_be_visible()
    expect(opened(page)).to_have_text("beta-2")
    page.go_back()
    expect(opened(page)).to_have_count(0)
    expect(search).to_have_value("beta")
    page.go_back()
    expect(names(page)).to_have_text(["alpha", "beta-1", "beta-2"])


def test_the_theme_and_all_that_is_unfolded_outlast_a_reload_and_back(show):
    page = show(run_of(changed("a"), changed("b"), changed("c"), notes=("A note.",)), color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.locator("#theme").click()
    unfold(page, "a").locator(".part > summary").first.click()
    unfold(page, "c")
    page.locator(".acceptance > summary").click()
    page.locator(".notice > summary").click()
    folds = page.locator("details[open] > summary")
    as_left = folds.all_text_contents()

    page.reload()
    assert folds.all_text_contents() == as_left
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.get_by_label("Search models").fill("nothing")
    page.go_back()
    expect(folds).to_have_text(as_left)


def test_many_causes_get_an_overview_that_leads_to_their_models_and_fits_a_phone(show):
    imports = [unsupported(f"u{i}", cause=f"ai.onnx.ml::LabelEncoder{i % 30}") for i in range(60)]
    page = show(run_of(*imports, *(mismatch(f"m{i}") for i in range(25))), viewport={"width": 1200, "height": 720})
    rows = page.locator(".overview tbody tr")
    expect(rows).to_have_text(["import 60Unsupported operator6030", "compare 25Outputs differ251"])
    expect(rows.last).to_be_in_viewport()
    expect(opened(page)).to_have_count(0)
    page.get_by_role("button", name="Unsupported operator").click()
    expect(page.get_by_role("status")).to_have_text("60 of 85")
    page.set_viewport_size({"width": 360, "height": 720})
    cause = page.locator(".group:not([open]) .cause").first
    cause.scroll_into_view_if_needed()
    expect(cause).to_be_in_viewport(ratio=1)


def test_search_finds_operators_as_the_page_prints_them_and_any_other_of_its_words(show):
    def using(name, domain, op_type, opset):
        return passed(name, operators=(Operator(domain, op_type, opset, 1),))

    page = show(
        run_of(
            using("text", "ai.onnx", "StringNormalizer", 10),
            using("labels", "ai.onnx.ml", "LabelEncoder", 2),
            using("old", "ai.onnx", "Conv", 11),
            using("new", "ai.onnx", "Conv", 22),
            using("namesake", "custom", "Conv", 11),
            mismatch(diagnosis=NODE, checks=(replace(MISS, output="boxes"),), cached=True),
        )
    )
    found = {
        "op:ai.onnx::StringNormalizer": ["text"],
        "op:LabelEncoder": ["labels"],
        "op: Conv": ["namesake", "new", "old"],
        "op:conv@22": ["new"],
        '"try int32" boxes reused': ["wrong"],
    }
    for query, models in found.items():
        page.get_by_label("Search models").fill(query)
        expect(names(page)).to_have_text(models)
    page.get_by_role("tab", name="Operators").click()
    page.get_by_role("row", name=re.compile(r"^Conv 11")).get_by_role("button", name="11").click()
    expect(names(page)).to_have_text(["old"])


def test_an_operator_has_one_total_in_which_a_model_with_two_of_its_opsets_counts_once(show):
    older, newer = (Operator("ai.onnx", "Conv", opset, 1) for opset in (11, 22))
    models = passed("a", operators=(older,)), passed("b", operators=(older, newer)), mismatch(operators=(newer,))
    page = show(run_of(*models), "#tab=operators")
    cells = ["Conv", "11 (2), 22 (1 of 2 match)", "3", "3", "2", ""]
    expect(page.get_by_role("tabpanel").locator("td")).to_have_text(cells)
    page.get_by_role("button", name="Conv").click()
    expect(names(page)).to_have_count(3)


def test_a_weakened_check_is_on_its_row_has_a_tile_is_found_and_leads_to_its_model(show):
    removed = (Weakening("removed model", f"gone/{i}", "It was deleted.") for i in range(9))
    weakened = Weakening("looser tolerance", "lax", "atol is now 0.1"), Weakening("new skip", "same", "Slow"), *removed
    page = show(run_of(changed(), passed(), passed("lax"), unchanged(), weakened=weakened))
    for _ in range(2):
        page.locator(".notice").get_by_role("button", name="lax").click()
        expect(row(page, "lax").locator("summary").first).to_be_focused()
        expect(row(page, "lax").locator(".callout")).to_contain_text("atol is now 0.1")
        page.locator("h2", has_text="Values match").click()
    expect(page.locator(".notice .link")).to_have_text(["lax", "same"])

    tile(page, "2 With a weakened check").click()
    expect(names(page)).to_have_text(["lax", "same"])
    expect(page.locator(".model .tag")).to_have_text(["weakened check"] * 2)
    tile(page, "2 With a weakened check").click()
    page.get_by_label("Search models").fill("looser tolerance")
    expect(names(page)).to_have_text(["lax"])
    page.get_by_label("Search models").fill("gone/8")
    expect(page.locator(".notice code").first).to_have_text("gone/8")


def test_back_returns_the_focus_to_the_row_that_it_closes_and_forward_to_the_one_that_it_opens(show):
    page = show(run_of(*(changed(f"m{i}") for i in range(4))))
    unfold(page, "m1")
    unfold(page, "m3")
    focused = page.locator("summary:focus .name")
    for step, name, open_rows in (
        (page.go_back, "m3", ["m1"]),
        (page.go_back, "m1", []),
        (page.go_forward, "m1", ["m1"]),
    ):
        step()
        expect(opened(page)).to_have_text(open_rows)
        expect(focused).to_have_text(name)


def test_a_typed_reason_outlasts_back_a_filter_and_a_reload(show):
    page = show(run_of(changed("a"), changed("b")))
    unfold(page, "a").locator(".part > summary").last.click()
    row(page, "a").locator("input").fill("Only this")
    unfold(page, "b")
    page.locator(".acceptance > summary").click()
    page.locator(".acceptance input").fill("Retrained")
    for step in (page.go_back, page.reload, tile(page, "Changed").click, page.go_back):
        step()
        expect(page.locator(".acceptance input")).to_have_value("Retrained")
        expect(page.locator(".acceptance pre").last).to_contain_text("--reason='Retrained'")
        expect(row(page, "a").locator("input")).to_have_value("Only this")


def test_accept_all_names_the_changes_that_a_search_hides(show):
    page = show(run_of(changed("alpha"), changed("beta"), changed("gamma"), passed()))
    page.locator(".acceptance > summary").click()
    expect(page.locator(".acceptance :is(.tag, .callout)")).to_have_count(0)
    page.get_by_label("Search models").fill("beta")
    expect(page.locator(".acceptance > summary")).to_contain_text(re.compile("all 3 .* 2 not shown"))
    expect(page.locator(".acceptance .callout code")).to_have_text(["alpha", "gamma"])
