"""Holds the fake, and what the client sends to it, to GitHub's published description of its API."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from github.fake import BASE, FORBIDDEN, HEAD, TOKEN, FakeGitHub
from github.job import Job
from github.runs import GREEN, RED
from zoos import write

from ovaction.github.base import Base
from ovaction.github.client import Client
from ovaction.github.comment import comment_on
from ovaction.github.event import read_event
from ovaction.github.revision import GitHubRevision
from ovaction.sources.git.revision import Destination

DESCRIPTIONS = os.environ.get("OVACTION_TEST_OPENAPI")
# These have up to 200 required fields. The fake sends the few that the client reads.
ABRIDGED = ("/repos/{owner}/{repo}/pulls", "/repos/{owner}/{repo}/compare/{basehead}")


def json_schema(schema, api, whole):
    """OpenAPI 3.0's dialect as JSON Schema, in which a field that isn't described is an error."""
    if isinstance(schema, list):
        return [json_schema(part, api, whole) for part in schema]
    schema = resolved(schema, api)
    plain = {key: schema[key] for key in ("type", "enum", *["required"] * whole) if key in schema}
    if alternatives := schema.get("oneOf") or schema.get("anyOf"):
        plain["anyOf"] = json_schema(alternatives, api, whole)
    if "items" in schema:
        plain["items"] = json_schema(schema["items"], api, whole)
    if "properties" in schema:
        plain["properties"] = {name: json_schema(part, api, whole) for name, part in schema["properties"].items()}
        plain["additionalProperties"] = False
    return {"anyOf": [plain, {"type": "null"}]} if schema.get("nullable") else plain


def resolved(part, api):
    while "$ref" in part:
        _, _, kind, name = part["$ref"].split("/")
        part = api["components"][kind][name]
    return part


def use_every_route(job, monkeypatch):
    github = job.github
    for name in ("kept.yml", "changed.yml", "removed.yml", "folder/file"):
        write(job.workspace / name, "a: 1")
    job.commit_base()
    for name in ("changed.yml", "added.yml"):
        write(job.workspace / name, "a: 2")
    (job.workspace / "removed.yml").unlink()
    job.enter(monkeypatch)
    client = Client(TOKEN)
    base = Base(client, read_event())
    assert (base.sha, base.read(Path("kept.yml")), base.read(Path("absent"))) == (BASE, b"a: 1", None)
    assert base.is_committed(job.workspace / "folder")
    assert len(base.changed_files) == 3
    github.most_listed = 4
    revision = GitHubRevision(base)
    assert "folder" in revision.entries("")
    blob = revision.entries("folder")["file"].id
    revision.save_blobs({blob: Destination(str(job.root / "copy"), "file")})
    monkeypatch.setenv("GITHUB_SHA", HEAD)
    assert Base(client, read_event()).sha != BASE
    for number in range(101):
        github.add_comment("Hello", None if number else "reviewer")
    github.fail("POST", "comments", *FORBIDDEN)
    job.enter(monkeypatch, "workflow_run")
    for run in (RED, RED, GREEN):
        comment_on(read_event(), client, "", run, "auto")


@pytest.mark.skipif(not DESCRIPTIONS, reason="needs npm's @octokit/openapi; .ci/workflows provides it")
@pytest.mark.parametrize(("name", "prefix"), [("api.github.com.json", ""), ("ghes-3.19.json", "/api/v3")])
def test_requests_and_replies_agree_with_the_published_description(tmp_path, monkeypatch, name, prefix):
    api = json.loads(Path(DESCRIPTIONS, name).read_text())
    with FakeGitHub(prefix) as github:
        use_every_route(Job(tmp_path, github), monkeypatch)
    calls = [call for call in github.log if call.route != "/graphql"]
    assert len({(call.method, call.route) for call in calls}) == 10
    for call in calls:
        operation = api["paths"][call.route][call.method.lower()]
        assert call.query.keys() <= {resolved(parameter, api)["name"] for parameter in operation["parameters"]}
        response = resolved(operation["responses"][str(call.status)], api)
        for content, description in ((call.sent, operation.get("requestBody")), (call.reply, response)):
            if content is not None and not isinstance(content, bytes):
                schema = description["content"]["application/json"]["schema"]
                jsonschema.validate(content, json_schema(schema, api, whole=call.route not in ABRIDGED))
