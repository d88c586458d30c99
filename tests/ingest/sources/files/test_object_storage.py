"""Reading from S3, played by a small server on loopback."""

import io
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.reading import binned, contents, rows_of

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
                for name, data in sorted(objects.items())
                if name.startswith(prefix)
            ]
            listing = f"<KeyCount>{len(found)}</KeyCount>{''.join(found)}"
            self.reply(200, f"<ListBucketResult>{listing}</ListBucketResult>".encode())
        elif key not in objects:
            self.reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
        elif span := self.headers.get("Range"):
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            where = {"Content-Range": f"bytes {first}-{last}/{len(objects[key])}"}
            self.reply(206, objects[key][first : last + 1], **where)
        else:
            self.reply(200, objects[key], ETag=f'"{zlib.crc32(objects[key])}"')

    do_HEAD = do_GET

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def objects():
    return {"lake/_SUCCESS": b""}


@pytest.fixture
def url(monkeypatch, objects):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pytest.importorskip("pyarrow._s3fs")
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects = objects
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


@pytest.mark.parametrize(
    ("stored", "given"),
    [
        ("city=New%20York", "city=New%20York"),
        ("city=New%20York", "city=New%20York/*.parquet"),
        ("city=New%20York", "city=New%2520York"),
        ("city=New York", "city=New%20York"),
        ("city=São Paulo #1", "city=São Paulo #1/0.parquet"),
    ],
)
def test_a_url_may_hold_a_name_as_it_is_stored_or_encoded(url, objects, stored, given):
    objects[f"towns/{stored}/0.parquet"] = objects["lake/k=a/0.parquet"]
    assert rows_of(url(f"towns/{given}"))["x"] == [1.5, 2.5]


def test_an_object_of_the_same_size_and_time_is_told_by_its_etag(url, objects):
    read = tm.Read(url("lake"))
    before, dataset = read.cache_identity(), read.run()
    assert dataset.to_arrow().num_rows == 4 and read.cache_identity() == before
    old = objects["lake/k=a/0.parquet"]
    objects["lake/k=a/0.parquet"] = old.replace(b"parquet-cpp", b"parquet-CPP")
    assert read.cache_identity() != before
    with pytest.raises(tm.DataError, match="changed while it was being read"):
        dataset.to_arrow()


def test_a_delta_table_in_a_bucket_gives_its_live_rows(url, objects, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for rows in (TABLE, TABLE[1:]):
        deltalake.write_deltalake(tmp_path, rows, partition_by=["k"], mode="overwrite")
    for file in (file for file in tmp_path.rglob("*") if file.is_file()):
        objects[f"delta/{file.relative_to(tmp_path)}"] = file.read_bytes()
    assert rows_of(url("delta")) == TABLE[1:].to_pydict()
    assert rows_of(url("delta/k=a"))["x"] == [2.5]
    options = {
        "endpoint": "http://" + parse_qs(urlsplit(url("")).query)["endpoint_override"][0],
        "allow_http": "true",
        "region": "us-east-1",
        "access_key_id": "dummy",
        "secret_access_key": "dummy-secret",
    }
    # deltalake waits for a reply while it holds the GIL, which the server here would need.
    code = (
        "import deltalake, treemill;"
        f"table = deltalake.DeltaTable('s3://bucket/delta', storage_options={options});"
        "print(treemill.Read(table).run().to_arrow().to_pydict())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == str(TABLE[1:].to_pydict())
