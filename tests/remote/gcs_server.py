"""The part of Google Cloud Storage's JSON API that reads, lists and writes small objects."""

import itertools
import json

from small_server import Handler


class Buckets:
    """The bucket "public" is open to all, and the others to the bearer of the token."""

    def __init__(self, token):
        self.token, self.page_size = token, 1000
        self.objects = {}  # by bucket/name: a description, and the bytes
        self._generations = itertools.count(1_765_432_198_765_432)

    def put(self, path, data, **facts):
        bucket, _, name = path.partition("/")
        facts |= {"kind": "storage#object", "bucket": bucket, "name": name}
        facts |= {"size": str(len(data)), "generation": str(next(self._generations))}
        self.objects[path] = facts, data
        return facts


class GcsHandler(Handler):
    routes = (
        ("GET", r"/storage/v1/b/([^/]+)/o/?", "list_objects"),
        ("GET", r"(?:/download)?/storage/v1/b/([^/]+)/o/([^/]+)", "get_object"),
        ("POST", r"/upload/storage/v1/b/([^/]+)/o", "put_object"),
    )

    def fail(self, code, message):
        self.send_json(code, {"error": {"code": code, "message": message}})

    def is_refused(self, bucket):
        login = self.headers.get("Authorization")
        if login == f"Bearer {self.state.token}" or (not login and bucket == "public"):
            return False
        self.fail(401, "Invalid Credentials" if login else "Anonymous caller has no access.")
        return True

    def list_objects(self, bucket):
        if self.is_refused(bucket):
            return
        prefix, listed = self.query.get("prefix", ""), {}
        for path, (facts, _) in sorted(self.state.objects.copy().items()):
            if path.startswith(f"{bucket}/{prefix}"):
                cut = facts["name"].find("/", len(prefix)) + 1 if "delimiter" in self.query else 0
                listed[facts["name"][: cut or None]] = None if cut else facts
        names = [name for name in listed if name >= self.query.get("pageToken", "")]
        size = min(self.state.page_size, int(self.query.get("maxResults", 1000)))
        page = {
            "kind": "storage#objects",
            "items": [listed[name] for name in names[:size] if listed[name]],
            "prefixes": [name for name in names[:size] if not listed[name]],
            "nextPageToken": names[size:] and names[size],
        }
        self.send_json(200, {name: value for name, value in page.items() if value})

    def get_object(self, bucket, name):
        if self.is_refused(bucket):
            return
        facts, data = self.state.objects.get(f"{bucket}/{name}", (None, b""))
        if not facts or self.query.get("generation") not in (None, facts["generation"]):
            return self.fail(404, f"No such object: {bucket}/{name}")
        if self.query.get("alt") != "media":
            return self.send_json(200, facts)
        stored = {"X-Goog-Stored-Content-Encoding": facts.get("contentEncoding", "identity")}
        self.send_range(data, {"X-Goog-Generation": facts["generation"], **stored})

    def put_object(self, bucket):
        if self.is_refused(bucket):
            return
        boundary = f"--{self.headers.get_boundary()}".encode()
        facts, data = (part.split(b"\n\n", 1)[1][:-1] for part in self.body.split(boundary)[1:3])
        self.send_json(200, self.state.put(f"{bucket}/{json.loads(facts)['name']}", data))
