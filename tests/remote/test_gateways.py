"""What stands between a pipe and its files: proxies, login pages, codings and credentials."""

import gzip
import json
import sys
import traceback
import warnings
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import oracle
import pytest
from data_sets import ID, ids, numbered, pipe_over
from hub_server import HubHandler
from servers import KEY, SECRET
from small_server import Handler, serving

import uringpipe as up
from uringpipe.errors import printable
from uringpipe.storage.network import drivers
from uringpipe.storage.network import http as driver

PAGE = (b"<html>Log in</html>", {"Content-Type": "text/html"})
SAMPLES = Path(__file__).parents[1] / "samples"


class Scripted(Handler):
    """`state` is a function of the request, which answers it."""

    routes = (("GET", ".*", "answer"), ("PUT", ".*", "answer"), ("POST", ".*", "answer"))
    do_PUT = Handler._route

    def answer(self):
        self.state(self)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer: f"http://127.0.0.1:{stack.enter_context(serving(Scripted, answer))}"


def write_one(url):
    with up.RecordWriter(url) as writer:
        writer.write(b"a")


@pytest.mark.parametrize("code", [200, 301, 302, 303, 307, 308])
@pytest.mark.parametrize("login", ["/login?token=hidden", "/login/"])
def test_a_login_page_is_no_file(serve, code, login):
    def gate(request):
        if code == 200 or request.path == login:
            return request.send(200, *PAGE)
        request.send(code, b"", {"Location": login})

    url = serve(gate) + "/a"
    uses = [write_one]
    if code != 200:
        uses += [up.RecordPipe, lambda url: list(up.FilePipe(url))]
    for use in uses:
        with pytest.raises(PermissionError, match=r"login page.*storage_options") as caught:
            use(url)
        assert "hidden" not in str(caught.value)


def test_an_upload_that_is_answered_with_a_page_counts_if_the_file_is_there(serve):
    stored = {}

    def site(request):
        if request.command == "GET":
            return request.send_range(stored[request.path], {})
        stored[request.path] = request.body
        request.send(200, *PAGE)

    write_one(serve(site) + "/a")
    assert stored == {"/a": oracle.frames([b"a"])}


@pytest.mark.parametrize("takes_ranges", [False, True])
def test_a_coded_body_gives_the_files_own_bytes(serve, tmp_path, monkeypatch, takes_ranges):
    files = {
        "/a.txt": b"text" * 500,
        "/b": oracle.frames([b"x", b"y"]),
        "/c": (numbered(tmp_path, [9], "parquet") / "part-00000").read_bytes(),
        "/d.gz": b"inner",
    }

    def site(request):
        if request.path not in files:
            return request.send(404)
        data, headers = gzip.compress(files[request.path], mtime=0), {"Content-Encoding": "gzip"}
        request.send_range(data, headers) if takes_ranges else request.send(200, data, headers)

    root = serve(site)
    assert [data for _, data in up.FilePipe(f"{root}/a.txt")] == [files["/a.txt"]]
    assert sorted(up.RecordPipe(f"{root}/b", shuffle="global")) == [b"x", b"y"]
    assert ids(up.ParquetPipe(f"{root}/c")) == list(range(9))
    assert [gzip.decompress(data) for _, data in up.FilePipe(f"{root}/d.gz")] == [b"inner"]
    monkeypatch.setattr(driver, "MOST_PASSED_BYTES", 1000)
    with pytest.raises(OSError, match=r"Content-Encoding.*download it first"):
        up.FilePipe(f"{root}/a.txt")


@pytest.mark.parametrize("coding", ["x-gzip", "compress", "gzip, gzip"])
def test_a_coding_that_is_not_decoded_is_refused(serve, coding):
    headers = {"Content-Encoding": coding}
    root = serve(lambda request: request.send(200, gzip.compress(b"text"), headers))
    with pytest.raises(OSError, match="Content-Encoding"):
        list(up.FilePipe(f"{root}/a.txt"))


@pytest.fixture
def proxied(serve, monkeypatch, tmp_path):
    """The requests that came through `http_proxy`. The user also has a `.netrc`."""
    seen = []

    def forward(request):
        seen.append((url := urlsplit(request.path), request.headers))
        server = HTTPConnection("127.0.0.1", url.port)
        server.request(request.command, f"{url.path}?{url.query}", request.body, request.headers)
        answer = server.getresponse()
        headers = {n: v for n, v in answer.getheaders() if n.lower() != "content-length"}
        request.send(answer.status, answer.read(), headers)
        server.close()

    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", serve(forward).replace("://", "://user:word@"))
    monkeypatch.setenv("no_proxy", "localhost")
    return seen


@pytest.mark.filterwarnings("ignore:Scanning the files instead")
def test_http_proxy_and_no_proxy_hold_for_each_redirect(serve, proxied):
    far = serve(lambda request: request.send_range(oracle.frames([b"a"]), {}))
    near = serve(lambda request: request.send(302, b"", {"Location": f"{far}/a"}))
    options = {"headers": {"Authorization": "Bearer mine"}}
    assert list(up.RecordPipe(f"{far}/a", storage_options=options)) == [b"a"]
    assert {headers["Authorization"] for _, headers in proxied} == {"Bearer mine"}
    assert all(headers["Proxy-Authorization"] for _, headers in proxied)
    proxied.clear()
    assert list(up.RecordPipe(near.replace("127.0.0.1", "localhost") + "/a")) == [b"a"]
    assert {f"http://{url.netloc}" for url, _ in proxied} == {far}


def test_the_hub_behind_a_proxy_with_a_netrc(hf, tmp_path, proxied):
    url = hf.put(numbered(tmp_path / "set", [3]))
    with serving(HubHandler, hf.state) as port:
        options = {"token": SECRET, "endpoint": f"http://127.0.0.1:{port}"}
        assert len(up.FilePipe(url, storage_options=options)) == 1
    assert {headers["Authorization"] for _, headers in proxied} == {f"Bearer {SECRET}"}


def test_gcs_credentials_that_fail_to_refresh(gs, tmp_path, monkeypatch):
    from google.auth.credentials import Credentials
    from google.auth.exceptions import RefreshError

    script = SimpleNamespace(failures=0)

    class Renewed(Credentials):
        def refresh(self, request):
            script.failures -= 1
            if script.failures >= 0:
                raise RefreshError("the token service is busy")
            self.token, self.expiry = SECRET, datetime(2000, 1, 1)

    url = gs.put(numbered(tmp_path / "set", [5, 5]))
    pipe = pipe_over(url, storage_options={**gs.address, "token": Renewed()})
    script.failures = 3
    assert ids(pipe) == list(range(10)) and script.failures < 0
    monkeypatch.setenv("URINGPIPE_RETRY_SECONDS", "0.2")
    script.failures = 1000
    with pytest.raises(PermissionError, match="Gave up after"):
        ids(pipe)


def test_s3_credentials_that_fail_to_refresh(s3, tmp_path, monkeypatch):
    """They come from a process, and are about to expire, so each request asks for new ones."""
    soon = (datetime.now(timezone.utc) + timedelta(minutes=5)).isoformat()
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": soon}
    (tmp_path / "keys").write_text(json.dumps(keys))
    (tmp_path / "login").write_text(f"cd {tmp_path}; rm busy && exit 1; cat keys")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/login\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    options = {**s3.address, "profile": "default"}
    pipe = pipe_over(s3.put(numbered(tmp_path / "set", [5])), storage_options=options)
    (tmp_path / "busy").touch()
    assert ids(pipe) == list(range(5)) and not (tmp_path / "busy").exists()


def test_a_new_process_that_first_finds_no_s3_credentials(s3, tmp_path, monkeypatch):
    from aiobotocore.credentials import AioCredentialResolver, AioCredentials

    found = [AioCredentials(KEY, SECRET), None, None, AioCredentials(KEY, SECRET)]

    async def load(_):
        return found.pop(0)

    monkeypatch.setattr(AioCredentialResolver, "load_credentials", load)
    monkeypatch.setattr(drivers, "_drivers", {})
    pipe = pipe_over(s3.put(numbered(tmp_path / "set", [5])), storage_options=s3.address)
    monkeypatch.setattr(drivers, "_drivers", {})
    assert ids(pipe) == list(range(5)) and not found


def test_a_new_process_that_first_finds_no_gcs_credentials(gs, tmp_path, monkeypatch):
    from gcsfs.credentials import GoogleCredentials

    found = [SECRET, "anon", "anon", SECRET]
    connect = GoogleCredentials.connect
    monkeypatch.setattr(GoogleCredentials, "connect", lambda c, **_: connect(c, found.pop(0)))
    monkeypatch.setattr(drivers, "_drivers", {})
    pipe = pipe_over(gs.put(numbered(tmp_path / "set", [5])), storage_options=gs.address)
    monkeypatch.setattr(drivers, "_drivers", {})
    assert ids(pipe) == list(range(5)) and not found


def parquet_at(serve, signature):
    root = serve(lambda r: r.send_range((SAMPLES / urlsplit(r.path).path[1:]).read_bytes(), {}))
    return up.ParquetPipe([f"{root}/parquet/part-0000{n}?sv=1&sig={signature}" for n in "01"])


def test_a_parquet_state_outlasts_its_signature(serve):
    first, second = parquet_at(serve, "a/b"), parquet_at(serve, "c")
    next(iter(first))
    local = up.ParquetPipe(SAMPLES / "parquet")
    for resumed in (second, local):
        resumed.load_state_dict(first.state_dict())
    assert ids(second) == ids(local) == ids(local)[1:]


def test_a_stored_parquet_state_that_names_its_signature(serve):
    pipe = parquet_at(serve, "old")
    pipe.load_state_dict(json.loads((SAMPLES / "signed-parquet-state-v1.json").read_text()))
    assert ids(pipe) == ids(up.ParquetPipe(SAMPLES / "parquet"))[3:]


@pytest.mark.parametrize(
    "use",
    [
        lambda url: up.RecordPipe(url("a-*")),
        lambda url: up.RecordPipe(url("b-*")),
        lambda url: up.RecordPipe(url("a-{0..2}-of-3")),
        lambda url: up.RecordPipe(url("a{0..99999999}")),
        lambda url: up.RecordPipe(url("a@3")),
        lambda url: up.RecordPipe(url("no such file")),
        lambda url: list(up.RecordPipe(url("some text"))),
        lambda url: list(up.ExamplePipe(url("a-0-of-3"), ID)),
        lambda url: list(up.ParquetPipe(url("some text"))),
        lambda url: len(up.RecordPipe(url("a-0-of-3"), index=url("some text"))),
        lambda url: len(up.RecordPipe(url("a-0-of-3"), index=url("absent"))),
        lambda url: up.TfdsPipe(url(""), "train"),
        lambda url: up.TfdsPipe([url("")], "train"),
    ],
)
def test_no_message_shows_a_signature(http, tmp_path, use):
    root = http.put(tmp_path)
    names = ["a-0-of-3", "a-2-of-3", "b-0-of-1", "b-0-of-2"]
    files = {f"{root}/{name}": oracle.frames([b"no Example"]) for name in names}
    http.write_at_once({**files, f"{root}/some text": b"some text, and no more\n"})
    secret = "hid" + "den"  # so that no line of a traceback has it
    with warnings.catch_warnings(record=True) as told:
        try:
            use(lambda name: f"{root}/{name}?sv=1&key={secret}")
        except (OSError, ValueError, TypeError, up.UringpipeError):
            shown = "".join(traceback.format_exception(*sys.exc_info()))
    assert secret not in shown + str([str(each.message) for each in told])


def test_a_signature_is_hidden_wherever_its_name_was_cut():
    assert printable("a?sv=1&sig=x%3D&se=2: absent") == "a?sv=1&sig=***&se=2: absent"
    assert printable("'az://c/a?X-Amz-Signature=x'.") == "'az://c/a?X-Amz-Signature=***'."
    assert str(up.ParseError("HTTPS://u:p@h/a b?k=x, why? no")) == "HTTPS://***@h/a b?***, why? no"
