"""A GitHub on loopback with one repository and one pull request. test_fake.py holds it to the API's description."""

import base64
import difflib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

TOKEN = "ghs_onlyTheFakeTakesThis"
REPOSITORY = "org/zoo"
BOT = "github-actions[bot]"
NUMBER = 7
OLD_BASE, BASE, HEAD, MERGE = ("0" * 40, "b" * 40, "c" * 40, "d" * 40)
WHEN = "2026-01-01T00:00:00Z"
FORBIDDEN = (403, "Resource not accessible by integration")
_USER_URLS = ("avatar", "events", "followers", "following", "gists", "html", "organizations", "received_events")


@dataclass
class Exchange:
    method: str
    route: str  # as the API's description spells it
    query: dict
    sent: object
    status: int
    reply: object


@dataclass
class Fault:
    method: str
    pattern: str
    status: int
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    times: int = 1
    after_effect: bool = False  # the request is carried out, and still answered with the error


def files_of(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {name: content for name, content in files.items() if not name.startswith((".git/", "ovaction-report/"))}


def blob_hash(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class FakeGitHub:
    def __init__(self, prefix=""):
        self.prefix = prefix
        self.commits = {OLD_BASE: {}, BASE: {}, HEAD: {}, MERGE: {}}
        self.trees = {}  # the files of each subfolder that was listed, by its hash
        self.most_listed = 100_000
        self.lfs = {}  # by SHA-256
        self.lfs_errors = {}  # their codes, likewise
        self.expired_links = 0  # how many of the next batches give them
        self.downloads = []
        self.comments = []
        self.faults = []
        self.log = []
        self.login = BOT
        self.read_only = False
        self.head = {"sha": HEAD, "ref": "topic", "repo": {"full_name": REPOSITORY}}
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.github = self
        self.origin = self.next_origin = f"http://127.0.0.1:{self.server.server_port}"
        self.url = self.origin + prefix

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def fail(self, *arguments, **more):
        self.faults.append(Fault(*arguments, **more))

    def store(self, content):
        """Uploads it to Git LFS, and gives its pointer."""
        oid = hashlib.sha256(content).hexdigest()
        self.lfs[oid] = content
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n".encode()

    def add_comment(self, body, login):
        url = f"{self.url}/comment"
        urls = {f"{name}_url": url for name in (*_USER_URLS, "repos", "starred", "subscriptions")}
        kind = "Bot" if login and login.endswith("]") else "User"
        user = {"login": login, "id": 1, "node_id": "U", "url": url, "gravatar_id": "", "site_admin": False}
        comment = {"id": 2**33 + len(self.comments), "node_id": "C", "url": url, "html_url": url, "issue_url": url}
        comment |= {"body": body, "user": login and user | urls | {"type": kind}}
        self.comments.append(comment | {"created_at": WHEN, "updated_at": WHEN})
        return self.comments[-1]

    @property
    def bodies(self):
        return [comment["body"] for comment in self.comments]

    @property
    def writes(self):
        return [call.method for call in self.log if call.method != "GET" and call.route not in ("/graphql", "/lfs")]

    def answer(self, method, target, headers, sent):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        route, handler, arguments = self._route(method, path)
        fault = next((f for f in self.faults if f.times and f.method == method and re.search(f.pattern, path)), None)
        status, reply, more = 404, "Not Found", {}
        if path.startswith("/storage/"):
            status, reply = self._download(path.rpartition("/")[2], headers)
        elif path == f"/{REPOSITORY}.git/info/lfs/objects/batch":
            route, (status, reply) = "/lfs", self._batch(sent, headers)
            more = {"Content-Type": "application/vnd.git-lfs+json"}
        elif headers.get("Authorization") != f"Bearer {TOKEN}" or not headers.get("User-Agent"):
            status, reply = 401, "Bad credentials"
        elif self.read_only and method != "GET" and route != "/graphql":
            status, reply = FORBIDDEN
        elif handler and (not fault or fault.after_effect):
            status, reply = handler(*arguments, query=query, sent=sent, accept=headers.get("Accept"))
        if fault:
            fault.times -= 1
            status, reply, more = fault.status, fault.message, fault.headers
        if isinstance(reply, list) and "contents" not in route:
            reply, more = self._page(reply, path, query)
        elif isinstance(reply, str):
            reply = {"message": reply, "documentation_url": f"{self.origin}/docs"}
        self.log.append(Exchange(method, route, query, sent, status, reply))
        return status, reply, more

    def _route(self, method, path):
        if path == self.prefix.removesuffix("/v3") + "/graphql":
            return "/graphql", lambda **_: (200, {"data": {"viewer": {"login": self.login}}}), ()
        for (wanted, route), handler in {
            ("GET", "contents/{path}"): self._contents,
            ("GET", "git/commits/{commit_sha}"): self._commit,
            ("GET", "git/trees/{tree_sha}"): self._tree,
            ("GET", "git/blobs/{file_sha}"): self._blob,
            ("GET", "compare/{basehead}"): self._compare,
            ("GET", "pulls"): self._pulls,
            ("GET", "pulls/{pull_number}/files"): self._files,
            ("GET", "issues/{issue_number}/comments"): self._list,
            ("POST", "issues/{issue_number}/comments"): self._create,
            ("PATCH", "issues/comments/{comment_id}"): self._edit,
        }.items():
            pattern = f"{self.prefix}/(?:repos/{REPOSITORY}|repositories/1)/" + re.sub("{.*?}", "(.+)", route)
            if method == wanted and (match := re.fullmatch(pattern, path)):
                return "/repos/{owner}/{repo}/" + route, handler, [unquote(part) for part in match.groups()]
        return path, None, ()

    def _page(self, items, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        path = path.replace(f"repos/{REPOSITORY}", "repositories/1")
        link = {"Link": f'<{self.next_origin}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'}
        return items[(page - 1) * size : page * size], link if page * size < len(items) else {}

    def _contents(self, path, query, accept, **_):
        assert accept == "application/vnd.github.raw+json"
        files = self.commits.get(query["ref"], {})
        if path in files:
            return 200, files[path]
        below = [name for name in files if name.startswith(f"{path}/")]
        urls = dict.fromkeys(("url", "git_url", "html_url", "download_url"), self.url)
        entry = {"type": "dir", "size": 0, "sha": BASE, "_links": dict.fromkeys(("git", "html", "self"), self.url)}
        names = sorted({name.removeprefix(f"{path}/").partition("/")[0] for name in below})
        listing = [entry | urls | {"name": name, "path": f"{path}/{name}"} for name in names]
        return (200, listing) if listing else (404, "Not Found")

    def _commit(self, sha, **_):
        if sha not in self.commits:
            return 404, "Not Found"
        urls = {"url": self.url, "html_url": self.url}
        person = {"name": "Tester", "email": "tester@example.com", "date": WHEN}
        unsigned = {"verified": False, "reason": "unsigned", "signature": None, "payload": None, "verified_at": None}
        parents = [{"sha": parent, **urls} for parent in ((BASE, HEAD) if sha == MERGE else (OLD_BASE,))]
        commit = {"sha": sha, "node_id": "C", "message": "Change", "tree": {"sha": sha, "url": self.url}, **urls}
        return 200, commit | {"author": person, "committer": person, "parents": parents, "verification": unsigned}

    def _compare(self, commits, **_):
        """The pull request's branch started at OLD_BASE."""
        if not set(commits.split("...")) <= self.commits.keys():
            return 404, "Not Found"
        return 200, {"merge_base_commit": {"sha": OLD_BASE}}

    def _tree(self, sha, query, **_):
        files = (self.commits | self.trees)[sha]
        entries = {}
        for name, content in files.items():
            entries[name] = {"mode": "100644", "type": "blob", "sha": blob_hash(content), "size": len(content)}
            for folder in map(str, PurePosixPath(name).parents[:-1]):
                below = {path[len(folder) + 1 :]: files[path] for path in files if path.startswith(f"{folder}/")}
                entries[folder] = {"mode": "040000", "type": "tree", "sha": blob_hash(repr(below).encode())}
                self.trees[entries[folder]["sha"]] = below
        listed = [
            {"path": name, **entries[name]} for name in sorted(entries) if "recursive" in query or "/" not in name
        ]
        return 200, {"sha": sha, "tree": listed[: self.most_listed], "truncated": len(listed) > self.most_listed}

    def _blob(self, sha, accept, **_):
        assert accept == "application/vnd.github.raw+json"
        return 200, next(one for files in self.commits.values() for one in files.values() if blob_hash(one) == sha)

    def _batch(self, sent, headers):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if headers["Authorization"] != f"Basic {login}":
            return 401, "Bad credentials"
        if not headers["Accept"] == headers["Content-Type"].partition(";")[0] == "application/vnd.git-lfs+json":
            return 406, "Not Acceptable"
        if sent["operation"] != "download" or len(sent["objects"]) > 100:
            return 422, "Validation error"
        objects, ticket = [], "expired" if self.expired_links else "1"
        self.expired_links = max(0, self.expired_links - 1)
        for asked in sent["objects"]:
            link = {"href": f"{self.origin}/storage/{asked['oid']}?signature=secret", "header": {"X-Ticket": ticket}}
            missing = {"error": {"code": self.lfs_errors.get(asked["oid"], 404), "message": "No object"}}
            found = {"actions": {"download": link}, "authenticated": True}
            objects.append(asked | (found if asked["oid"] in self.lfs else missing))
        return 200, {"objects": objects}

    def _download(self, oid, headers):
        if headers["Authorization"] or not headers["X-Ticket"]:
            return 400, "The storage takes the headers of the batch's answer, and no token"
        if headers["X-Ticket"] == "expired":
            return 403, "Request has expired"
        self.downloads.append(self.lfs[oid])
        return 200, self.lfs[oid]

    def _pulls(self, query, **_):
        label = f"{self.head['repo']['full_name'].partition('/')[0]}:{self.head['ref']}"
        return 200, [self.pull_request] if query["head"] == label else []

    @property
    def pull_request(self):
        # As on GitHub, the base that this names may be older than the one that was merged.
        return {"number": NUMBER, "head": self.head, "base": {"sha": OLD_BASE, "repo": {"full_name": REPOSITORY}}}

    def _files(self, _number, **_):
        old, new, files = self.commits[BASE], self.commits[MERGE], []
        for name in sorted(name for name in old | new if old.get(name) != new.get(name)):
            status = "added" if name not in old else "modified" if name in new else "removed"
            file = {"filename": name, "status": status, "sha": hashlib.sha1(new.get(name, b"")).hexdigest()}
            file |= dict.fromkeys(("additions", "deletions", "changes"), 0)
            file |= dict.fromkeys(("blob_url", "raw_url", "contents_url"), self.url)
            if name.endswith(".yml"):
                sides = (side.get(name, b"").decode().splitlines() for side in (old, new))
                file["patch"] = "\n".join(list(difflib.unified_diff(*sides, lineterm=""))[2:])
            files.append(file)
        return 200, files[:3000]

    def _list(self, number, **_):
        return (200, list(self.comments)) if int(number) == NUMBER else (404, "Not Found")

    def _create(self, number, sent, **_):
        if int(number) != NUMBER:
            return 404, "Not Found"
        return self._too_long(sent) or (201, self.add_comment(sent["body"], self.login))

    def _edit(self, comment_id, sent, **_):
        comment = next(comment for comment in self.comments if comment["id"] == int(comment_id))
        return self._too_long(sent) or (200, comment.update(sent) or comment)

    @staticmethod
    def _too_long(sent):
        return len(sent["body"].encode()) > 65_536 and (422, "Body is too long (maximum is 65536 characters)")


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, reply, headers = self.server.github.answer(self.command, self.path, self.headers, sent)
        if not status:
            return  # hangs up without an answer
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_):
        pass
