"""A file server and a stand-in for Hugging Face, both on loopback, and what tests of sources share."""

import hashlib
import io
import json
import tarfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from zoos import X, one_op, tensor

from ovaction.config.options import load_options
from ovaction.sources.discover.finding import find_models
from ovaction.sources.fetch.fetching import fetch_sources
from ovaction.worker.model.onnx_file import locations_named_by

MODEL = one_op().SerializeToString()
IR = b'<?xml version="1.0"?>\n<net name="test" version="11"></net>'


def rules(match, source="net.onnx"):
    return [{"match": match, "derived-from": source}]


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def model_files(folder, expected=-X, name="model.onnx"):
    return {
        f"{folder}/{name}": MODEL,
        f"{folder}/test_data_set_0/input_0.pb": tensor(X).SerializeToString(),
        f"{folder}/test_data_set_0/output_0.pb": tensor(expected).SerializeToString(),
    }


def tarred(members, mode="w:gz"):
    """A member is its content, or a tar type and a link target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, member in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            if isinstance(member, bytes):
                info.size = len(member)
                tar.addfile(info, io.BytesIO(member))
            else:
                info.type, info.linkname = member
                tar.addfile(info)
    return packed.getvalue()


def fetch(*specs, progress=lambda *_: None, **flags):
    options = load_options(None, {"sources": list(map(str, specs)), **flags})
    return fetch_sources(options, locations_named_by, progress)


def discover(sources):
    return find_models(sources, load_options(None, {})).models


def found(*specs, **flags):
    return {model.id: model for model in find_models(fetch(*specs, **flags), load_options(None, flags)).models}


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: dict
    status: int = 0


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        self.seen = Request(self.command, unquote(parts.path), parts.query, dict(self.headers))
        self.server.requests.append(self.seen)
        script = self.server.scripts.get(self.seen.path)
        with suppress(ConnectionError):
            script.pop(0)(self) if script else self.server.answer(self)

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None, cut=None):
        self.seen.status = status
        self.send_response(status)
        for name, text in ({"Content-Length": len(body)} | (headers or {})).items():
            if text is not None:
                self.send_header(name, str(text))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def send_file(self, content, cut=None, headers=None):
        headers = self.server.validators(content) | (headers or {})
        if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
            return self.reply(304)
        if self.headers["Range"] and self.headers["If-Range"] in (None, *headers.values()):
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            return self.reply(206, content[start:], headers, cut)
        return self.reply(200, content, headers, cut)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves `files`. The first requests for a path in `scripts` are answered by the functions listed there."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.files, self.scripts, self.requests = {}, {}, []
        self.validators = lambda content: {"ETag": f'"{sha256(content)}"'}
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.stalled, self.released = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, path, content):
        self.files[path] = content
        return self.url + path

    def answer(self, handler):
        content = self.files.get(handler.seen.path)
        handler.reply(404) if content is None else handler.send_file(content)

    def stall(self, content):
        """A script step that sends half, and the rest once `released` is set."""

        def step(handler):
            handler.send_file(content, cut=len(content) // 2)
            self.stalled.set()
            self.released.wait()
            handler.wfile.write(content[len(content) // 2 :])

        return step

    @property
    def downloads(self):
        return sorted(seen.path for seen in self.requests if seen.method == "GET" and seen.status in (200, 206))

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class Hub(Server):
    """Holds the one repo acme/zoo."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.refs, self.commits, self.token = {}, {}, None

    def push(self, files, ref="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.refs[ref], self.refs[commit] = files, commit, commit
        return commit

    def answer(self, handler):
        path = handler.seen.path
        if path.startswith(("/api/models/acme/zoo/revision/", "/api/datasets/acme/zoo/revision/")):
            if not (commit := self.refs.get(path.partition("/revision/")[2])):
                return handler.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
            siblings = [{"rfilename": name} for name in self.commits[commit]][:1000]
            return handler.reply(200, json.dumps({"id": "acme/zoo", "sha": commit, "siblings": siblings}).encode())
        if path.startswith("/api/models/acme/zoo/tree/"):
            return self._page_of_tree(handler)
        if not path.removeprefix("/datasets").startswith("/acme/zoo/resolve/"):
            return handler.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if self.token and handler.headers["Authorization"] != f"Bearer {self.token}":
            return handler.reply(401, headers={"X-Error-Code": "GatedRepo"})
        commit, _, name = path.partition("/resolve/")[2].partition("/")
        return handler.send_file(self.commits[commit][name], headers={"X-Repo-Commit": commit})

    def _page_of_tree(self, handler):
        path, start = handler.seen.path, int(dict(parse_qsl(handler.seen.query)).get("cursor", 0))
        names = list(self.commits[path.rpartition("/")[2]])
        page = [{"type": "file", "path": name, "size": 0, "oid": ""} for name in names[start : start + 1000]]
        more = f'<{self.url}{path}?cursor={start + 1000}>; rel="next"' if start + 1000 < len(names) else None
        handler.reply(200, json.dumps(page).encode(), {"Link": more})

    @property
    def asked_for(self):
        return {seen.path.split("/", 5)[5] for seen in self.requests if "/resolve/" in seen.path}
