"""Reading from S3, played by a small server on loopback."""

import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.reading import binned, contents

TABLE = pa.table({"x": [1.5, 2.5, None, 4], "y": [0, 1, 0, 1], "k": list("aabb")})


class Bucket(BaseHTTPRequestHandler):
    """The calls that reading makes: HeadObject, GetObject with a range, and ListObjectsV2."""

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = unquote(url.path).removeprefix("/bucket").lstrip("/")
        if "Credential=dummy/" not in self.headers.get("Authorization", ""):
            self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        elif not key:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            found = [
                f"<Contents><Key>{name}</Key><Size>{len(data)}</Size>"
                "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
                for name, data in objects.items()
                if name.startswith(prefix)
            ]
            listing = f"<KeyCount>{len(found)}</KeyCount>{''.join(found)}"
            self.reply(200, f"<ListBucketResult>{listing}</ListBucketResult>".encode())
        elif key not in objects:
            self.reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
        elif span := self.headers.get("Range"):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            self.reply(206, objects[key][first : last + 1])
        else:
            self.reply(200, objects[key])

    do_HEAD = do_GET

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pytest.importorskip("pyarrow._s3fs")
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects = {"lake/_SUCCESS": b""}
        for key, rows in (("a", TABLE[:2]), ("b", TABLE[2:])):
            pq.write_table(rows.drop_columns("k"), file := io.BytesIO())
            server.objects[f"lake/k={key}/0.parquet"] = file.getvalue()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        yield lambda path, user="dummy": f"s3://{user}:dummy-secret@bucket/{path}?{options}"
        server.shutdown()


@pytest.mark.parametrize("path", ["lake", "lake/", "lake/*/*.parquet"])
def test_a_bucket_gives_the_same_bins_as_the_table(url, path):
    assert contents(binned(url(path))) == contents(binned(TABLE))


def test_objects_have_an_identity_for_the_cache(url):
    (files,) = tm.Read(url("lake")).cache_identity()
    assert [path for path, _, _ in files] == [f"bucket/lake/k={k}/0.parquet" for k in "ab"]


@pytest.mark.parametrize(("path", "user"), [("absent", "dummy"), ("lake", "other")])
def test_errors_name_the_url_without_its_secret(url, path, user):
    with pytest.raises(tm.DataError, match=f"s3://bucket/{path}") as caught:
        tm.Read(url(path, user)).run()
    assert "dummy-secret" not in str(caught.value)
