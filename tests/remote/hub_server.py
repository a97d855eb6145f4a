"""The part of the Hugging Face Hub that lists, reads and commits the files of data sets.

As on the Hub, a file's URL leads to another host's, which is signed and expires. Here that host is
this one by another name.
"""

import base64
import hashlib
import json
import threading
from urllib.parse import parse_qs, quote, urlencode

from small_server import Handler

_API = r"/api/datasets/owner/([^/]+)"


def _sha(data):
    return hashlib.sha1(data).hexdigest()


class Repositories:
    """The repository "public" is open to all, and the others to the bearer of the token."""

    def __init__(self, token):
        self.token, self.page_size = token, 1000
        self.key = 0  # changing it makes the signed URLs expire
        self.commits, self.heads, self.blobs = {}, {}, {}
        self._lock = threading.Lock()

    def files(self, repository, revision="main"):
        """Each path's blob, or None if there is no such revision."""
        return self.commits.get(self.heads.get((repository, revision), revision))

    def commit(self, repository, changes, revision="main"):
        """None in place of its bytes removes a file."""
        with self._lock:
            self.blobs |= {_sha(data): data for data in changes.values() if data is not None}
            changes = {path: data is not None and _sha(data) for path, data in changes.items()}
            files = {**(self.files(repository, revision) or {}), **changes}
            commit = _sha(b"%d" % len(self.commits))
            self.commits[commit] = {path: blob for path, blob in files.items() if blob}
            self.heads[repository, revision] = commit
            return commit

    def signed(self, path):
        return f"{path}&Signature={_sha(f'{self.key}{path}'.encode())}"


class HubHandler(Handler):
    routes = (
        ("GET", _API + r"(?:/revision/([^/]+))?", "describe"),
        ("GET", _API + r"/tree/([^/]+)(?:/(.*))?", "tree"),
        ("POST", _API + r"/paths-info/([^/]+)", "paths_info"),
        ("POST", _API + r"/preupload/([^/]+)", "preupload"),
        ("POST", _API + r"/commit/([^/]+)", "commit"),
        ("GET", r"/datasets/owner/([^/]+)/resolve/([^/]+)/(.*)", "resolve"),
        ("GET", r"/blobs/(\w+)", "blob"),
    )

    def fail(self, status, code):
        self.send_json(status, {"error": code}, {"X-Error-Code": code})

    def files(self, repository, revision):
        """None once a refusal has been sent."""
        login = self.headers.get("Authorization")
        if login != f"Bearer {self.state.token}" and (login or repository != "public"):
            return self.fail(401, "RepoNotFound")
        files = self.state.files(repository, revision)
        return self.fail(404, "RevisionNotFound") if files is None else files

    def items(self, files):
        folders = {path[:i] for path in files for i, c in enumerate(path) if c == "/"}
        return [{"type": "directory", "path": p, "oid": "0" * 40} for p in sorted(folders)] + [
            {"type": "file", "path": path, "oid": blob, "size": len(self.state.blobs[blob])}
            for path, blob in sorted(files.items())
        ]

    def describe(self, repository, revision):
        if self.files(repository, revision := revision or "main") is not None:
            commit = self.state.heads.get((repository, revision), revision)
            self.send_json(200, {"id": f"owner/{repository}", "sha": commit})

    def tree(self, repository, revision, folder):
        if (files := self.files(repository, revision)) is None:
            return
        below, is_deep = folder and f"{folder}/", self.query.get("recursive", "").lower() == "true"
        items = [
            item
            for item in self.items({p: blob for p, blob in files.items() if p.startswith(below)})
            if item["path"].startswith(below) and (is_deep or "/" not in item["path"][len(below) :])
        ]
        if folder and not items:
            return self.fail(404, "EntryNotFound")
        stop = (start := int(self.query.get("cursor", 0))) + self.state.page_size
        query = urlencode(self.query | {"cursor": stop})
        link = f'<https://{self.headers["Host"]}{self.path.partition("?")[0]}?{query}>; rel="next"'
        self.send_json(200, items[start:stop], {"Link": link} if items[stop:] else {})

    def paths_info(self, repository, revision):
        if (files := self.files(repository, revision)) is not None:
            paths = parse_qs(self.body.decode())["paths"]
            self.send_json(200, [item for item in self.items(files) if item["path"] in paths])

    def preupload(self, repository, revision):
        if self.files(repository, revision) is not None:
            way = {"uploadMode": "regular", "shouldIgnore": False}
            self.send_json(200, {"files": [f | way for f in json.loads(self.body)["files"]]})

    def commit(self, repository, revision):
        if self.files(repository, revision) is not None:
            lines = map(json.loads, self.body.splitlines())
            files = [line["value"] for line in lines if line["key"] == "file"]
            changes = {file["path"]: base64.b64decode(file["content"]) for file in files}
            commit = self.state.commit(repository, changes, revision)
            url = f"https://{self.headers['Host']}/datasets/owner/{repository}/commit/{commit}"
            self.send_json(200, {"commitOid": commit, "commitUrl": url})

    def resolve(self, repository, revision, path):
        if (files := self.files(repository, revision)) is None:
            return
        if path not in files:
            return self.fail(404, "EntryNotFound")
        name = quote(f"inline; filename*=UTF-8''{path}", safe="")
        target = self.state.signed(f"/blobs/{files[path]}?response-content-disposition={name}")
        host = self.headers["Host"].replace("127.0.0.1", "localhost")
        self.send(302, b"", {"Location": f"https://{host}{target}"})

    def blob(self, blob):
        is_signed = self.path == self.state.signed(self.path.rpartition("&")[0])
        if not is_signed or "Authorization" in self.headers:
            return self.send(403)
        self.send_range(self.state.blobs[blob], {"ETag": f'"{blob}"'})
