"""Which URLs a step had in an earlier commit."""

import pytest
import yaml
from sources.pairs import change, commit, git

from ovaction.errors import SourceError
from ovaction.sources.git.contents import GitContents
from ovaction.sources.git.mirror import Mirror
from ovaction.sources.git.repository import merge_base
from ovaction.sources.workflows import earlier_urls

V1, V2, OTHER = "https://example.com/v1/net.onnx", "https://example.com/v2/net.onnx", "hf://acme/other"
MAIN, CALLED, ACTION = ".github/workflows/main.yml", ".github/workflows/called.yaml", "ci/gate/action.yml"


def step(models, **more):
    return {"uses": "org/ov-onnx-zoo@v1", "with": {"models": models}, **more}


def workflow(*steps, path=MAIN, name="models", **job):
    return {path: {"jobs": {name: {"steps": list(steps), **job}}}}


def plain(url):
    return workflow(step(f"models\n{url}\n"))


def in_called_workflow(url):
    return {MAIN: {"jobs": {"models": {"uses": f"./{CALLED}"}}}} | workflow(step(url), path=CALLED)


def through_two_calls(url):
    called = workflow({"uses": "./ci/gate", "with": {"Model": "${{ inputs.url }}"}}, path=CALLED)
    action = {"runs": {"using": "composite", "steps": [step("${{inputs.model}}")]}}
    return {MAIN: {"jobs": {"models": {"uses": f"./{CALLED}", "with": {"url": url}}}}, ACTION: action} | called


def as_default_of_an_action(url):
    action = {"inputs": {"url": {"default": url}}, "runs": {"steps": [step("${{ inputs.url }}")]}}
    return workflow({"uses": "./ci/gate"}) | {ACTION: action}


def to_another_repositorys_workflow(url):
    return {MAIN: {"jobs": {"models": {"uses": "org/ci/.github/workflows/gate.yml@v1", "with": {"url": url}}}}}


def in_variables(url):
    folder, _, name = url.rpartition("/")
    files = workflow(step("${{ env.FOLDER }}/${{ env.NAME }}", env={"NAME": name}))
    return {MAIN: files[MAIN] | {"env": {"FOLDER": folder, "NAME": "other.onnx"}}}


def in_a_matrix(url):
    included = [{"name": "a", "model": {"url": url}}, {"name": "c", "model": {"url": OTHER}}]
    matrix = {"name": ["a", "b"], "exclude": [{"name": "b"}], "include": included}
    return workflow(step("${{ matrix.model.url }}"), strategy={"matrix": matrix})


@pytest.fixture
def earlier(tmp_path):
    def earlier(before, after, *urls):
        top = tmp_path / "clone"
        git("init", "-q", top)
        commit({path: yaml.dump(document) for path, document in before.items()}, top)
        change(dict.fromkeys(before) | {path: yaml.dump(document) for path, document in after.items()}, top)
        mirror = Mirror(merge_base(str(top), "HEAD"), str(tmp_path / "mirror"), GitContents(lambda *_: None))
        return earlier_urls(urls, mirror)

    return earlier


WAYS = [plain, in_called_workflow, through_two_calls, as_default_of_an_action, in_variables, in_a_matrix]


@pytest.mark.parametrize("way", [*WAYS, to_another_repositorys_workflow])
def test_a_changed_url_gives_the_old_one_wherever_it_is_written(earlier, way):
    assert earlier(way(V1), way(V2), V2) == [V1]


@pytest.mark.parametrize("way", WAYS[1:])
def test_a_url_that_only_moves_is_as_it_was(earlier, way):
    assert earlier(plain(V1), way(V1), V1) == [V1]


@pytest.mark.parametrize(
    ("before", "after", "url", "expected"),
    [
        (plain(V1), workflow({"run": "make"}, step(V2), path=CALLED, name="renamed"), V2, [V1]),
        (in_a_matrix(V1), in_a_matrix(V2), OTHER, [OTHER]),
        (workflow(step(V1), step(V2)), workflow(step(V2), step(V2)), V2, [V1]),
        (workflow(step(V1)), workflow(step(OTHER), step(V2)), OTHER, []),
        ({}, plain(V1), V1, []),
        (plain(f"{V1}\n{OTHER}"), plain(V2), V2, [V1, OTHER]),
        (plain(V1 + "\n${{ steps.a.outputs.dir }}"), plain(V1 + "\n${{ steps.b.outputs.dir }}"), V1, [V1]),
        (plain(V1 + "?s=${{ secrets.A }}"), plain(V2 + "?s=${{ secrets.A }}"), V2 + "?s=key", [V1 + "?s=key"]),
        (plain(V1 + "?s=${{ secrets.A }}"), plain(V1 + "?s=${{ secrets.B }}"), V1 + "?s=key", [V1 + "?s=key"]),
        (plain(V1 + "?version=1"), plain(V1 + "?version=2"), V1 + "?version=2", [V1 + "?version=1"]),
        (plain(V1), plain(V1) | {CALLED: {"jobs": {"a": {"uses": f"./{CALLED}"}, "b": {"steps": 1}}}}, V1, [V1]),
    ],
    ids=range(11),
)
def test_each_step_is_followed_through_other_edits(earlier, before, after, url, expected):
    assert earlier(before, after, url) == expected


@pytest.mark.parametrize(
    ("before", "after", "fix"),
    [
        ("${{ vars.URL }}", "${{ vars.URL }}", "in the config"),
        ("${{ steps.find.outputs.url }}", "${{ steps.find.outputs.url }}", "in the config"),
        (V1, "https://example.com/${{ vars.VERSION }}/net.onnx", "in the config"),
        ("${{ vars.URL }}", V2, '"against"'),
        ("https://example.com/${{ vars.VERSION }}/net.onnx", V2, '"against"'),
    ],
)
def test_a_url_that_only_github_knows_gives_no_verdict(earlier, before, after, fix):
    with pytest.raises(SourceError, match=fix):
        earlier(plain(before), plain(after), V2)
