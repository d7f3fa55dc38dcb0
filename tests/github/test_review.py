"""What a pull request can and can't do to its own check. No model is run here."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from github.fake import BASE, FORBIDDEN, OLD_BASE, REPOSITORY, TOKEN
from github.job import WORKFLOW
from github.runs import baseline_of, passed, regressed, run_of
from zoos import write

from ovaction.config.options import load_options
from ovaction.errors import NoVerdictError
from ovaction.github.base import Base
from ovaction.github.client import Client
from ovaction.github.event import read_event
from ovaction.github.review import PullRequestReview
from ovaction.sources.discover.finding import find_models
from ovaction.sources.fetch.fetching import fetch_sources

CONFIG, A, B, BARE = "ovaction.toml", "a/model.onnx", "b/model.onnx", "bare/model.onnx"
DATA_JSON, OUTPUT = "models/a/data.json", "models/a/test_data_set_0/output_0.pb"
ZOO = {f"models/{name}": "model" for name in (A, B, BARE)}
ZOO |= {f"models/{name}/test_data_set_0/{kind}_0.pb": "tensor" for name in "ab" for kind in ("input", "output")}
GOOD, BAD = baseline_of(passed(A)), baseline_of(regressed(A))
USES_BASELINE = {CONFIG: 'baseline = "baseline.json"', "baseline.json": GOOD}


def lay_out(folder, files):
    for name, content in files.items():
        if content is None:
            shutil.rmtree(folder / name) if (folder / name).is_dir() else (folder / name).unlink()
        else:
            write(folder / name, content)


@pytest.fixture
def review(job, monkeypatch, waits):
    def review(base, change, event="pull_request", config=None, **flags):
        lay_out(job.checkout, ZOO | base)
        job.commit_base()
        lay_out(job.checkout, change)
        job.enter(monkeypatch, event)
        options = load_options(config, {"sources": ["models"]} | flags)
        return PullRequestReview(Base(Client(TOKEN), read_event()), options)

    return review


def reviewed(review, run=None):
    found = find_models(fetch_sources(review.options, lambda path: [], lambda *progress: None), review.options).models
    return review.reviewed(SimpleNamespace(run=run or run_of(), found=found, unfetched=[]))


def weakened(review, run=None):
    return {(entry.kind, entry.subject) for entry in reviewed(review, run).weakened}


def rule(match, *lines):
    return "\n".join(["", "[[model]]", f'match = "{match}"', *lines])


def recorded(**outputs):
    bounds = {name: atol and {"rtol": 0, "atol": atol, "source": "measured"} for name, atol in outputs.items()}
    generated = {"seed": 0, "shapes": {}, "reference": "onnxruntime"}
    return json.dumps({"ovaction": {"format": 1, "generated": generated, "outputs": bounds}})


@pytest.mark.parametrize(
    ("before", "after", "kind", "subjects"),
    [
        ("", "rtol = 0.1", "looser tolerance", [A, B, BARE]),
        ("", rule("a", "atol = 1e-3"), "looser tolerance", [A]),
        (rule("a", "atol = 0"), "", "looser tolerance", [A]),
        (rule("a", "atol = 1"), rule("[ab]", "atol = 1"), "looser tolerance", [B]),
        (rule("a", "rtol = 1") + rule("a", "rtol = 0"), rule("a", "rtol = 0") + rule("a", "rtol = 1"), None, [A]),
        ("", rule("bare", "rtol = 1e-3"), "looser tolerance", [BARE]),
        ("", rule("a", 'xfail = "execute"'), "new xfail", [A]),
        (rule("a", 'xfail = "execute"'), rule("a", 'xfail = "import"'), "new xfail", [A]),
        (rule("a", 'xfail = "import"', 'device = "GPU"'), rule("a", 'xfail = "import"'), "new xfail", [A]),
        ("", rule("b", "skip = true", "atol = 1"), "new skip", [B]),
        ("", 'exclude = ["^b"]', "new exclusion", [B, BARE]),
        ('include = ["^a", "^b/"]', 'include = ["^a"]', "new exclusion", [B]),
        ("", rule("a", "postprocess = [{output = 0, ignore = true}]"), "new post-processing", [A]),
        ("", 'reference = "none"', "reference turned off", [BARE]),
        ("", 'reference = "onnx"', "changed reference", [BARE]),
        ("", rule("*", "inputs.x = {value = 0}"), "changed inputs", [BARE]),
        ("", "seed = 1", "changed inputs", [BARE]),
        ("", rule("a", 'precision = "bf16"'), "changed precision", [A]),
        ("", rule("a", 'properties = {PERFORMANCE_HINT = "LATENCY"}'), "changed properties", [A]),
        ("", rule("a", "timeout = 9000"), "looser limit", [A]),
        ("", rule("a", "max-drop = 0.5"), "looser limit", [A]),
        (rule("a", 'labels = "folder"'), rule("a", 'labels = "easy"'), "changed labels", [A]),
        ('memory-limit = "1G"', 'memory-limit = "2G"', "looser limit", ["memory-limit"]),
        ("", 'device = "AUTO"\nfrontend = "decode"', "changed setting", ["device", "frontend"]),
        ("", 'openvino = "2025.4.1"', "changed setting", ["openvino"]),
        ("", 'fail-on = "never"', "looser gate", ["fail-on"]),
    ],
)
def test_a_weaker_config_is_called_out_for_the_models_it_reaches(review, before, after, kind, subjects):
    found = weakened(review({CONFIG: before}, {CONFIG: after}))
    assert found == {(kind or "looser tolerance", subject) for subject in subjects}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("rtol = 0.1", "\ufeff# The same.\r\nrtol = 1e-1\r\n"),
        ("rtol = 0.1", "rtol = 0.01\njobs = 1"),
        (rule("a", "atol = 1"), rule("a/*.onnx", "atol = 1")),
        (rule("a", 'xfail = "import"'), rule("a", 'xfail = "execute"', 'reason = "Imports now"')),
        (rule("a", "skip = true"), rule("a", "atol = 1")),
        ('exclude = ["^b"]', ""),
        ('reference = "none"', ""),
        ("", rule("nothing", "skip = true")),
        ("", rule("a", "skip = true", 'device = "GPU"')),
        ("", 'fail-on = "failure"'),
    ],
)
def test_a_config_that_is_as_strict_or_stricter_is_not_called_out(review, before, after):
    assert weakened(review({CONFIG: before}, {CONFIG: after})) == set()


def test_an_input_that_overrides_the_config_leaves_nothing_weakened(review):
    assert weakened(review({}, {CONFIG: "rtol = 1"}, rtol=0.01)) == set()


@pytest.mark.parametrize(
    ("base", "change", "kind"),
    [
        ({}, {OUTPUT: "other"}, "changed test data"),
        ({}, {"models/a/test_data_set_0": None}, "changed test data"),
        ({}, {"models/a/model.test_data/input_0.pb": "other"}, "changed test data"),
        ({}, {"models/a": None}, "removed model"),
        ({}, {DATA_JSON: '{"atol": 1}'}, "looser tolerance"),
        ({}, {"models/a/config.txt": "per_sample_tolerance:0.5"}, "looser tolerance"),
        ({DATA_JSON: '{"atol": 1}'}, {DATA_JSON: '{"atol": 2}'}, "looser tolerance"),
        ({DATA_JSON: '{"rtol": 0}'}, {DATA_JSON: None}, "looser tolerance"),
        ({DATA_JSON: recorded(y=1e-5)}, {DATA_JSON: recorded(y=1e-2)}, "looser tolerance"),
        ({DATA_JSON: recorded(y=1e-5)}, {DATA_JSON: recorded(y=None)}, "looser tolerance"),
        ({DATA_JSON: recorded(y=1e-5)}, {CONFIG: rule("a", "rtol = 1e-3")}, "looser tolerance"),
        ({DATA_JSON: '{"atol": 2}'}, {DATA_JSON: '{"atol": 1}'}, None),
        ({DATA_JSON: recorded(y=1e-2)}, {DATA_JSON: recorded(y=1e-5)}, None),
        ({}, {"models/a/test_data_set_1/input_0.pb": "more"}, None),
        ({}, {f"models/{A}": "retrained", "models/a/README.md": "Hello"}, None),
        ({}, {"models/new/model.onnx": "model", "models/new/input_0.pb": "", "models/new/data.json": "{}"}, None),
        ({"elsewhere/model.onnx": "model"}, {"elsewhere": None}, None),
    ],
)
def test_changed_files_show_what_is_weakened_even_with_no_baseline(review, base, change, kind):
    assert weakened(review(base, change)) == ({(kind, A)} if kind else set())


def test_a_changed_file_of_an_input_rule_is_called_out(review):
    base = {CONFIG: rule("bare", 'inputs.x = {file = "x.npy"}'), "x.npy": "hard"}
    assert weakened(review(base, {"x.npy": "easy"})) == {("changed inputs", BARE)}


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"models/bare/val/dog": None}, "changed samples"),
        ({"models/bare/val/cat/1.png": "easier"}, "changed samples"),
        ({"score.py": "kinder"}, "changed scorer"),
        ({"models/bare/val/cat/3.png": "more"}, None),
    ],
)
def test_fewer_or_other_samples_and_an_edited_scorer_are_called_out(review, change, kind):
    config = rule("bare", 'samples = "val/*/*.png"', 'labels = "folder"', 'scorer = "score.py"')
    base = {CONFIG: config, "score.py": "", "models/bare/val/cat/1.png": "cat", "models/bare/val/dog/2.png": "dog"}
    assert weakened(review(base, change)) == ({(kind, BARE)} if kind else set())


def test_a_dropped_source_is_called_out_without_its_credentials(review):
    base = {CONFIG: 'sources = ["models/", "https://me:secret@example.com/zoo.zip"]'}
    found = weakened(review(base, {CONFIG: 'sources = ["./models"]'}, sources=None))
    assert found == {("removed source", "https://example.com/zoo.zip")}


def test_shards_together_list_what_the_whole_run_lists(review):
    change = {CONFIG: 'rtol = 1\nexclude = ["^b/"]\ndevice = "AUTO"'}
    whole, *shards = (weakened(review({CONFIG: ""}, change, shard=shard)) for shard in (None, "1/3", "2/3", "3/3"))
    assert set().union(*shards) == whole
    assert len(whole) == 4


@pytest.mark.parametrize(("line", "called_out"), [("uses: org/ov-onnx-zoo@v2", False), ("fail-on: never", True)])
def test_an_edit_of_the_running_workflow_is_called_out_unless_it_only_updates_an_action(review, line, called_out):
    found = weakened(review({WORKFLOW: "a: 1\n  uses: org/ov-onnx-zoo@v1\n"}, {WORKFLOW: f"a: 1\n  {line}\n"}))
    assert found == ({("changed workflow", WORKFLOW)} if called_out else set())


def test_past_the_files_that_github_lists_the_review_says_that_it_is_partial(review):
    found = weakened(review({}, {f"docs/{number}": "" for number in range(3001)}))
    assert found == {("too large to review", "changed files")}


def test_tolerance_files_past_the_request_limit_are_called_out_unread(review, monkeypatch):
    monkeypatch.setattr("ovaction.github.changed_files.MAX_TOLERANCE_FILES", 0)
    assert weakened(review({DATA_JSON: "{}"}, {DATA_JSON: '{"atol": 1}'})) == {("changed tolerance", A)}


def test_changed_files_that_cant_be_listed_give_a_warning(review, github):
    github.fail("GET", "/files", *FORBIDDEN)
    assert "pull-requests: read" in reviewed(review({}, {})).warnings[0]


@pytest.mark.parametrize("event", ["pull_request", "merge_group"])
@pytest.mark.parametrize(
    ("change", "called_out"),
    [
        ({"baseline.json": BAD}, ("weaker baseline", A)),
        ({CONFIG: 'baseline = "mine.json"', "mine.json": BAD}, ("weaker baseline", A)),
        ({CONFIG: 'baseline = "old.json"'}, ("weaker baseline", A)),
        ({CONFIG: None}, ("removed baseline", "baseline.json")),
        ({"baseline.json": None}, ("removed baseline", "baseline.json")),
    ],
)
def test_the_bases_baseline_holds_whatever_the_change_does_to_it(review, github, event, change, called_out):
    github.commits[OLD_BASE] = {"baseline.json": BAD}
    held = review(USES_BASELINE | {"old.json": BAD}, change, event)
    assert [entry.status for entry in held.gate.baseline.models] == ["passed"]
    assert f"git show {BASE}:baseline.json" in held.gate.notes[0]
    assert weakened(held) == {called_out}


def test_the_first_baseline_is_the_changes_own_and_what_it_accepts_is_in_plain_view(review):
    first = review({}, USES_BASELINE | {"baseline.json": BAD})
    assert [entry.status for entry in first.gate.baseline.models] == ["failed"]
    assert "no baseline yet" in first.gate.notes[0]
    assert weakened(first) == {("weaker baseline", A)}


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [("regression", "never", "regression"), ("failure", "regression", "failure"), ("never", "failure", "failure")],
)
def test_the_stricter_fail_on_holds(review, before, after, kept):
    assert review({CONFIG: f'fail-on = "{before}"'}, {CONFIG: f'fail-on = "{after}"'}).fail_on == kept


def test_a_broken_config_at_the_base_can_be_mended_but_opens_no_gate(review):
    mended = review({CONFIG: "rtoll = 1"}, {CONFIG: 'fail-on = "never"'})
    assert mended.fail_on == "regression"
    assert "rtoll" in reviewed(mended).warnings[0]


@pytest.mark.parametrize(
    ("base", "change"),
    [
        (USES_BASELINE | {"baseline.json": "{"}, {"baseline.json": GOOD}),
        (USES_BASELINE, {"baseline.json": "{"}),
        ({}, {CONFIG: 'baseline = "baseline.json"'}),
    ],
)
def test_a_damaged_baseline_or_one_that_is_nowhere_gives_no_verdict(review, base, change):
    with pytest.raises(NoVerdictError, match="ovaction baseline"):
        review(base, change)


@pytest.mark.parametrize("event", ["pull_request", "merge_group"])
@pytest.mark.parametrize("status", [403, 404, 429, 500])
def test_a_base_that_cant_be_read_gives_no_verdict_and_is_not_taken_for_empty(review, github, event, status):
    github.fail("GET", "", status, times=99)
    with pytest.raises(NoVerdictError, match="Can't read the base commit"):
        review(USES_BASELINE, {"baseline.json": BAD}, event)


def test_a_checkout_in_a_subfolder_still_gets_the_bases_baseline(review, job):
    job.checkout = job.workspace / "src"
    write(job.checkout / ".git/config", f'[remote "origin"]\n\turl = https://example.com/{REPOSITORY}\n')
    held = review(USES_BASELINE, {"baseline.json": BAD}, config=Path("src", CONFIG))
    assert held.gate.baseline.models[0].status == "passed"


def test_a_baseline_behind_a_linked_folder_still_comes_from_the_base(review, job):
    (job.workspace / "link").symlink_to("ci")
    held = review({"ci/a b#1.json": GOOD}, {"ci/a b#1.json": BAD}, baseline="link/a b#1.json")
    assert held.gate.baseline.models[0].status == "passed"


def test_a_change_cant_move_the_cache(review, tmp_path):
    assert review({}, {CONFIG: 'cache-dir = "mine"', "mine/entry": "forged"}).cache_dir == tmp_path / ".cache/ovaction"


@pytest.mark.parametrize("trick", ["files", "link", "linked parent", "submodule"])
def test_a_cache_that_the_change_may_have_filled_is_not_used(review, job, trick, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(job.root / "runner_temp"))
    change = {"files": {"ci/cache/entry": "forged"}, "submodule": {"ci/.git": "gitdir: elsewhere"}}.get(trick, {})
    if trick == "link":
        (job.workspace / "ci").mkdir()
        (job.workspace / "ci/cache").symlink_to("../models")
    elif trick == "linked parent":
        (job.workspace / "ci").symlink_to(job.root / "home")
    guarded = review({}, change, cache_dir="ci/cache")
    assert guarded.cache_dir.parent == job.root / "runner_temp"
    assert "forged" in reviewed(guarded).warnings[0]


def test_a_cache_in_the_workspace_that_git_doesnt_hold_is_used(job, monkeypatch):
    job.enter(monkeypatch)
    write(job.workspace / "cache/entry", "restored")
    review = PullRequestReview(Base(Client(TOKEN), read_event()), load_options(None, {"cache_dir": "cache"}))
    assert review.cache_dir == job.workspace / "cache"


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        ("base", None, "base"),
        ("base", "models", "base"),
        ("base", "git:HEAD", "base"),
        (None, "models", None),
        ("openvino:2025.4.1", "base", "openvino:2025.4.1"),
    ],
)
def test_a_change_cant_choose_what_it_is_compared_with(review, before, after, kept):
    old, new = (f'against = "{against}"' if against else "" for against in (before, after))
    held = review({CONFIG: old}, {CONFIG: new})
    assert (held.against, held.gate.base is not None) == (kept, kept == "base")
    assert weakened(held) == {("changed setting", "against")}


def test_a_change_may_start_to_compare_with_its_base_which_still_sets_the_gate(review):
    held = review(USES_BASELINE, {CONFIG: 'against = "base"\nfail-on = "never"', "baseline.json": "{"})
    assert (held.against, held.gate.baseline, held.fail_on) == ("base", None, "regression")


@pytest.mark.parametrize(("base", "listed"), [(USES_BASELINE, True), ({CONFIG: USES_BASELINE[CONFIG]}, False)])
def test_no_baseline_allows_the_first_run_and_is_called_out_where_the_base_has_one(review, base, listed):
    held = review(base, {}, no_baseline=True)
    assert held.gate.baseline is None
    assert weakened(held) == ({("ignored baseline", "baseline.json")} if listed else set())


@pytest.mark.parametrize(
    ("changed", "flags", "warned"),
    [
        (BARE, {}, True),
        ("bare/weights.bin", {}, True),
        ("bare/README.md", {}, False),
        (A, {}, False),
        (BARE, {"against": "base"}, False),
    ],
)
def test_a_changed_model_with_no_test_data_gets_a_warning_unless_it_is_compared(review, changed, flags, warned):
    held = review({f"models/{changed}": "old"}, {f"models/{changed}": "new"}, **flags)
    alerts = reviewed(held, run_of(passed(A), passed(BARE))).alerts
    assert [BARE in alert and "against: base" in alert for alert in alerts] == [True] * warned
