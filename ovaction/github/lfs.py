"""Objects in GitHub's own Git LFS store. A `.lfsconfig` is never read, since the change could name any server in it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import requests

from ovaction.errors import SourceError
from ovaction.github.client import Client, GitHubError, decode, variable
from ovaction.records.terms import Record
from ovaction.sources.address import parse_address
from ovaction.sources.content import LfsPointer
from ovaction.sources.fetch.download import download
from ovaction.sources.fetch.network import PASSING_STATUSES, TryAgain, in_parallel, wait_asked_in
from ovaction.sources.git.revision import Destination, SideError
from ovaction.sources.source import DownloadProgress
from ovaction.text import one_line

MEDIA_TYPE = "application/vnd.git-lfs+json"
MAX_BATCH = 100


class _Link(Record, frozen=True):
    href: str
    header: dict[str, str] | None = None


class _Problem(Record, frozen=True):
    message: str = ""


class _Object(Record, frozen=True):
    oid: str
    actions: dict[str, _Link] | None = None
    error: _Problem | None = None


class _Batch(Record, frozen=True):
    objects: list[_Object]


def save_objects(client: Client, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None:
    pointers = list(wanted)
    # The links expire, so each batch is downloaded before the next is asked for.
    for start in range(0, len(pointers), MAX_BATCH):
        batch = pointers[start : start + MAX_BATCH]
        answers = {answer.oid: answer for answer in _ask(client, batch)}
        links = [(pointer, _link_in(answers.get(pointer.oid), wanted[pointer].name)) for pointer in batch]
        in_parallel(lambda pair: _save(*pair, wanted[pair[0]], progress), links)


def _ask(client: Client, pointers: Sequence[LfsPointer]) -> list[_Object]:
    url = f"{variable('GITHUB_SERVER_URL').rstrip('/')}/{variable('GITHUB_REPOSITORY')}.git/info/lfs/objects/batch"
    request = {"operation": "download", "transfers": ["basic"], "objects": [pointer._asdict() for pointer in pointers]}

    def attempt() -> requests.Response:
        try:
            response = client.session.post(
                url,
                json=request,
                headers={"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE},
                auth=("x-access-token", client.token) if client.token else None,
                timeout=client.timeout,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise TryAgain(f"it didn't answer ({type(error).__name__})") from None
        if response.status_code in PASSING_STATUSES:
            raise TryAgain(f"it answered {response.status_code}", wait_asked_in(response.headers))
        return response

    try:
        response = client.call(attempt)
        if response.status_code == 200:
            return decode(response, _Batch).objects
    except TryAgain as failure:
        raise SideError(f"Can't reach Git LFS: {failure.summary}. Run the job again.") from None
    except GitHubError as error:
        raise SideError(f"{error} Run the job again.") from None
    raise SideError(
        f"Git LFS refused the download with {response.status_code}: {_said(client, response)}. The token needs the "
        'permission "contents: read", and the owner of the repository needs Git LFS bandwidth left.'
    )


def _said(client: Client, response: requests.Response) -> str:
    try:
        message = decode(response, _Problem).message
    except GitHubError:
        message = response.reason
    return one_line(message.replace(client.token, "***") if client.token else message, 300).rstrip(".")


def _link_in(answer: _Object | None, name: str) -> _Link:
    if answer and answer.actions and "download" in answer.actions:
        return answer.actions["download"]
    said = f" ({one_line(answer.error.message, 200)})" if answer and answer.error else ""
    raise SideError(
        f"GitHub's Git LFS doesn't have {name}{said}. Upload it with `git lfs push --all origin`. If a .lfsconfig "
        'names another server, check out with "fetch-depth: 0" and set "against" to git:origin/BRANCH.'
    )


def _save(pointer: LfsPointer, link: _Link, destination: Destination, progress: DownloadProgress) -> None:
    try:
        headers = tuple((link.header or {}).items())
        address = dataclasses.replace(parse_address(link.href), sha256=pointer.oid, headers=headers)
        download(address, Path(destination.path), pointer.size, lambda _, *sizes: progress(destination.name, *sizes))
    except SourceError as error:
        # What follows the first sentence is advice for a URL that the user chose.
        cause = str(error).partition(". ")[0]
        raise SideError(f"Can't get {destination.name} from Git LFS. {cause}. Run the job again.") from None
