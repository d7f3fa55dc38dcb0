"""Objects in GitHub's own Git LFS store. A `.lfsconfig` is never read, since the change could name any server in it."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import requests

from ovaction.github.client import Client, decode, variable
from ovaction.records.terms import Record
from ovaction.sources.address import parse_address
from ovaction.sources.content import LfsPointer
from ovaction.sources.fetch.download import download
from ovaction.sources.fetch.network import PASSING_STATUSES, DownloadError, TryAgain, wait_asked_in
from ovaction.sources.fetch.parallel import in_parallel
from ovaction.sources.git.revision import Destination, SideError
from ovaction.sources.source import DownloadProgress
from ovaction.text import one_line

MEDIA_TYPE = "application/vnd.git-lfs+json"
MAX_BATCH = 100
_ACCESS_FIX = (
    'The token needs the permission "contents: read", and the owner of the repository needs Git LFS bandwidth left.'
)
# By the code of an object's error, which follows HTTP's.
_FIXES = {
    404: "Upload it with `git lfs push --all origin`. If a .lfsconfig names another server, check out with "
    '"fetch-depth: 0" and set "against" to git:origin/BRANCH.',
    410: 'It was removed from the server. Set "against" to a copy of the earlier models.',
    422: "Its pointer is not valid. Check it with `git lfs fsck --pointers`.",
    **dict.fromkeys((401, 403, 509), _ACCESS_FIX),
}


class _Link(Record, frozen=True):
    href: str
    header: dict[str, str] | None = None


class _LfsProblem(Record, frozen=True):
    code: int = 0
    message: str = ""


class _Object(Record, frozen=True):
    oid: str
    actions: dict[str, _Link] | None = None
    error: _LfsProblem | None = None


class _Batch(Record, frozen=True):
    objects: list[_Object]


def save_objects(client: Client, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None:
    def save(pointer: LfsPointer, answer: _Object | None) -> None:
        destination = wanted[pointer]
        with suppress(DownloadError):
            return _download(pointer, _link_in(answer, destination.name), destination, progress)
        # The link may have expired while others were downloaded, and each storage says that in its own way.
        fresh = _link_in(_ask(client, [pointer]).get(pointer.oid), destination.name)
        try:
            _download(pointer, fresh, destination, progress)
        except DownloadError as error:
            raise SideError(f"Can't get {destination.name} from Git LFS. {error.problem}. Run the job again.") from None

    pointers = list(wanted)
    for start in range(0, len(pointers), MAX_BATCH):
        batch = pointers[start : start + MAX_BATCH]
        answers = _ask(client, batch)
        in_parallel(lambda pair: save(*pair), [(pointer, answers.get(pointer.oid)) for pointer in batch])


def _ask(client: Client, pointers: Sequence[LfsPointer]) -> dict[str, _Object]:
    url = f"{variable('GITHUB_SERVER_URL').rstrip('/')}/{variable('GITHUB_REPOSITORY')}.git/info/lfs/objects/batch"
    request = {"operation": "download", "transfers": ["basic"], "objects": [pointer._asdict() for pointer in pointers]}

    def attempt() -> requests.Response:
        response = client.request_once(
            "POST",
            url,
            json=request,
            headers={"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE},
            auth=("x-access-token", client.token) if client.token else None,
            allow_redirects=False,
        )
        if response.status_code in PASSING_STATUSES:
            raise TryAgain(f"It answered {response.status_code}.", wait_asked_in(response.headers))
        return response

    try:
        response = client.call(attempt)
    except TryAgain as failure:
        raise SideError(f"Can't reach Git LFS. {failure.cause} Run the job again.") from None
    if response.status_code != 200:
        said = client.explanation(response)
        raise SideError(f"Git LFS refused the download with {response.status_code}: {said}. {_ACCESS_FIX}")
    return {answer.oid: answer for answer in decode(response, _Batch).objects}


def _link_in(answer: _Object | None, name: str) -> _Link:
    if answer and answer.actions and "download" in answer.actions:
        return answer.actions["download"]
    problem = (answer and answer.error) or _LfsProblem(message="it gave no link")
    fix = _FIXES.get(problem.code, "Run the job again.")
    raise SideError(f"Can't get {name} from GitHub's Git LFS: {one_line(problem.message, 200).rstrip('.')}. {fix}")


def _download(pointer: LfsPointer, link: _Link, destination: Destination, progress: DownloadProgress) -> None:
    headers = tuple((link.header or {}).items())
    address = dataclasses.replace(parse_address(link.href), sha256=pointer.oid, headers=headers)
    download(address, Path(destination.path), pointer.size, lambda _, *sizes: progress(destination.name, *sizes))
