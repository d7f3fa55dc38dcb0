"""A commit, read with the user's own git and Git LFS. Nothing here writes to the working folder or the index."""

import functools
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ovaction.files import hand_over
from ovaction.sources.address import redact
from ovaction.sources.content import LfsPointer
from ovaction.sources.fetch.parallel import in_parallel
from ovaction.sources.git.revision import Destination, SideError, TreeEntry, by_folder, kind_of, text_of
from ovaction.sources.source import DownloadProgress
from ovaction.text import one_line

_CHUNK = 2**20
# A git hook sets these for its own repository, and they would hold for a submodule too.
_OF_ONE_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
# With these set, `git lfs smudge` could answer with the pointer, or install its hooks.
_SMUDGE_SETTINGS = (
    "lfs.fetchinclude=",
    "lfs.fetchexclude=",
    "lfs.skipdownloaderrors=false",
    "core.hooksPath=/dev/null",
)
_MOST_RECENT = 1000
# Reads the token from the environment, where the list of processes doesn't show it.
_LOGIN_HELPER = '!f() { echo username=x-access-token; echo "password=$OVACTION_GIT_TOKEN"; }; f'
_login: dict[str, str] = {}  # the environment that lends Git LFS a token


def lend_token(server: str, token: str) -> None:
    """Git LFS may use it for this server alone, where git has no login of its own."""
    _login.update(OVACTION_GIT_SERVER=server, OVACTION_GIT_TOKEN=token)


class GitRevision:
    def __init__(self, checkout: str, commit: str, label: str) -> None:
        self.checkout, self.commit, self.label = checkout, commit, label

    def entries(self, folder: str) -> Mapping[str, TreeEntry]:
        return self._folders.get(folder, {})

    def save_blobs(self, wanted: Mapping[str, Destination]) -> None:
        if not wanted:
            return
        with tempfile.TemporaryFile(dir=os.path.dirname(next(iter(wanted.values())).path)) as answers:
            with _as_the_owners(self.checkout):
                done = _git(self.checkout, "cat-file", "--batch", given="\n".join([*wanted, ""]).encode(), into=answers)
            answers.seek(0)
            for path, name in wanted.values():
                header = answers.readline().split()  # the hash, the kind and the size
                if len(header) != 3 or done.returncode:
                    raise self._unreadable(name, done)
                _copy(answers, path, int(header[2]))
                answers.readline()

    def save_lfs_objects(self, wanted: Mapping[LfsPointer, Destination], progress: DownloadProgress) -> None:
        helpers = [f"credential.{_login['OVACTION_GIT_SERVER']}.helper={_LOGIN_HELPER}"] if _login else []
        settings = [word for setting in (*_SMUDGE_SETTINGS, *helpers) for word in ("-c", setting)]

        def smudge(pointer: LfsPointer) -> None:
            path, name = wanted[pointer]
            progress(name, 0, pointer.size)
            with open(path, "wb") as file:
                done = _git(self.checkout, *settings, "lfs", "smudge", "--", name, given=text_of(pointer), into=file)
            if done.returncode:
                raise SideError(f"Can't get {name} from Git LFS. {self._lfs_fix()} {_complaint(done)}")
            progress(name, pointer.size, pointer.size)

        with _as_the_owners(self.checkout):
            in_parallel(smudge, list(wanted))

    @functools.cached_property
    def _folders(self) -> dict[str, dict[str, TreeEntry]]:
        with _as_the_owners(self.checkout):
            done = _git(self.checkout, "ls-tree", "-r", "-t", "-z", self.commit)
        if done.returncode:
            raise self._unreadable("the files", done)
        listing = {}
        for line in os.fsdecode(done.stdout).split("\0")[:-1]:
            facts, _, path = line.partition("\t")
            mode, _, name = facts.split()
            listing[path] = TreeEntry(kind_of(mode), name)
        return by_folder(listing)

    def _lfs_fix(self) -> str:
        if _git(self.checkout, "lfs", "version").returncode:
            return "Install git-lfs."
        return (
            f"Before this run, and where git can log in to the server, run `git lfs fetch origin HEAD {self.commit}`. "
            "A container has neither your credentials nor your certificate authorities."
        )

    def _unreadable(self, what: str, done: "subprocess.CompletedProcess[bytes]") -> SideError:
        return SideError(f"Can't read {what} of {self.label}. Run `git fetch origin {self.commit}`. {_complaint(done)}")


def checkout_of(path: str) -> str | None:
    """The real top of the working folder that holds this path."""
    folder = os.path.realpath(path)
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return folder


def index_of(checkout: str) -> dict[str, TreeEntry] | None:
    """What git tracks in the working folder, by path from the top. None where git can't tell."""
    listed = _answer(checkout, "ls-files", "--stage", "-z")
    if listed is None:
        return None
    index = {}
    for line in listed.split("\0")[:-1]:
        facts, _, path = line.partition("\t")
        mode, name, _ = facts.split()
        index[path] = TreeEntry(kind_of(mode), name)
    return index


def recent_commits(checkout: str) -> list[str]:
    """HEAD and its ancestors, as far as the clone has them. Empty where git can't tell."""
    return (_answer(checkout, "rev-list", f"--max-count={_MOST_RECENT}", "HEAD", "--") or "").split()


def merge_base(checkout: str, revision: str) -> GitRevision:
    if not revision or revision.endswith("/"):
        raise SideError(
            f'"git:{revision}" names no revision. Write it like git:origin/main. If a variable gives the branch, it is '
            "empty on this event: a merge queue has github.event.merge_group.base_sha in place of github.base_ref."
        )
    shallow = _git(checkout, "rev-parse", "--is-shallow-repository")
    if shallow.returncode:
        raise SideError(f"git can't read the repository {checkout}. {_complaint(shallow)}")
    is_shallow = shallow.stdout.strip() == b"true"
    commit = _commit(checkout, revision)
    if not commit:
        fetch = ["git", "fetch", *["--unshallow"] * is_shallow, "origin", *_refspecs(checkout, revision)]
        raise SideError(f'git knows no commit "{revision}" in {checkout}. Check the name, or run: {shlex.join(fetch)}')
    found = _git(checkout, "merge-base", commit, "HEAD")
    if found.returncode and is_shallow:
        raise SideError(f'This clone is too shallow to tell where HEAD left "{revision}". Run: git fetch --unshallow')
    if found.returncode:
        raise SideError(f'"{revision}" and HEAD have no commit in common. Name the branch that this one started from.')
    base = found.stdout.decode().strip()
    return GitRevision(checkout, base, f"{revision} at {base[:7]}" if base != revision else f"the commit {base[:7]}")


def submodule(checkout: str, commit: str, name: str) -> GitRevision:
    """The commit of a submodule that is checked out."""
    if not _commit(checkout, commit):
        raise SideError(
            f"The submodule {name} lacks the commit that the other side pins. "
            f"Before this run, fetch it: git -C {shlex.quote(name)} fetch origin {commit}"
        )
    return GitRevision(checkout, commit, f"the submodule {name} at {commit[:7]}")


@contextmanager
def _as_the_owners(checkout: str) -> Iterator[None]:
    """Git LFS and a partial clone keep what they download in .git, where root's files would break the next checkout."""
    started = time.time()
    try:
        yield
    finally:
        if os.geteuid() == 0 and os.stat(checkout).st_uid != 0:
            folder = _answer(checkout, "rev-parse", "--git-common-dir") or ".git"
            hand_over([Path(checkout, folder.removesuffix("\n"))], started, owner_of=checkout)


def _copy(source: IO[bytes], path: str, size: int) -> None:
    with open(path, "wb") as file:
        for start in range(0, size, _CHUNK):
            file.write(source.read(min(_CHUNK, size - start)))


def _commit(checkout: str, revision: str) -> str:
    done = _git(checkout, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    return done.stdout.decode().strip()


def _refspecs(checkout: str, revision: str) -> list[str]:
    """A clone of one branch fetches another only when it is named, and told what to call it."""
    name = re.split("[~^]", revision)[0]
    if re.fullmatch("[0-9a-f]{40,}", name):
        return [name]
    if _commit(checkout, name) or re.fullmatch("[0-9a-f]{7,}|-.*", name):
        return []
    if name.startswith("origin/"):
        return [f"{name.removeprefix('origin/')}:refs/remotes/{name}"]
    return [f"{name}:{name}"]


def _answer(checkout: str, *arguments: str) -> str | None:
    if not os.path.exists(f"{checkout}/.git"):
        return None  # or git would answer for a repository above it
    try:
        done = _git(checkout, *arguments)
    except SideError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def _git(
    checkout: str, *arguments: str, given: bytes = b"", into: IO[bytes] | int = subprocess.PIPE
) -> "subprocess.CompletedProcess[bytes]":
    environment = {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}
    if "smudge" in arguments:
        environment |= {"GIT_LFS_SKIP_SMUDGE": "0", "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "0", **_login}
    command = ["git", "-C", checkout, *arguments]
    try:
        done = subprocess.run(command, input=given, stdout=into, stderr=subprocess.PIPE, env=environment, check=False)
    except OSError as error:
        raise SideError(f"Can't start git, which reads the other side: {error.strerror}. Install it.") from None
    if done.returncode and b"refstorage" in done.stderr.lower():
        raise SideError(
            f"{checkout} keeps its references in the reftable format, which this git is too old to read. "
            "Install git 2.45 or later, or clone again with --ref-format=files."
        )
    return done


def _complaint(done: "subprocess.CompletedProcess[bytes]") -> str:
    words = done.stderr.decode(errors="replace").split()
    return f"git: {one_line(' '.join(map(redact, words)), 600)}" if words else ""
