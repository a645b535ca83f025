"""Servers on loopback: a web server that can be made to fail, and the S3 server of `scripts/with-s3`."""

import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote

KEY, SECRET = "dummy-key", "dummy-secret"


def gcs_account(endpoint):
    """A key that leads to this server, and for which no token is fetched."""
    blank = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    return json.dumps({"gcs_base_url": endpoint, "disable_oauth": True, **blank})


class WebServer(ThreadingHTTPServer):
    """`files` are by path, and `sent` has the length of each body. It also speaks a little of S3 and GCS.

    `fault` takes the request and any range. It may return a status to answer with, or "cut" for half a body.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.sent = {}, []
        self.fault = lambda request, asked: None
        self.serves_ranges = self.has_tags = True
        self.host = f"127.0.0.1:{self.server_port}"

    def url(self, name, content, scheme="http"):
        self.files[f"/{name}"] = content
        return f"{scheme}://{self.host}/{name}"

    def handle_error(self, request, address):
        pass  # A client may hang up.

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if (fault := server.fault(self, asked)) not in (None, "cut"):
            # S3 also quotes the request in its refusals.
            return self._answer(fault, str(self.headers).encode())
        if "list-type=2" in self.path:
            return self._answer(200, self._listing())
        if (content := server.files.get(unquote(self.path))) is None:
            return self._answer(404)
        headers = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if server.has_tags:
            headers["ETag"] = f'"{hash(content)}"'
            if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
                return self._answer(412)
        if not (asked and server.serves_ranges):
            return self._answer(200, content, headers, fault == "cut")
        part = content[int(asked[1]) : int(asked[2]) + 1]
        headers["Content-Range"] = f"bytes {asked[1]}-{int(asked[1]) + len(part) - 1}/{len(content)}"
        return self._answer(206, part, headers, fault == "cut")

    do_HEAD = do_GET  # noqa: N815

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        if not (fault := self.server.fault(self, None)):
            self.server.files[unquote(self.path)] = content
        self._answer(fault or 200, headers={"ETag": f'"{hash(content)}"'})

    def _listing(self):
        start = "/bucket/" + "".join(parse_qs(self.path.partition("?")[2]).get("prefix", ()))
        entries = (
            f"<Contents><Key>{name.removeprefix('/bucket/')}</Key><Size>{len(content)}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for name, content in self.server.files.items()
            if name.startswith(start)
        )
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def _answer(self, status, body=b"", headers=None, is_cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent.append(len(body))
            self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def log_message(self, *arguments):
        pass


class S3Folder:
    """A new prefix in the bucket, reached with boto3, which shares no code with Tilewright's client."""

    def __init__(self):
        import boto3

        self._bucket = boto3.resource("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"]).Bucket("bucket")
        self._prefix = os.urandom(4).hex()
        self.url = f"s3://bucket/{self._prefix}"

    def put(self, name, content):
        self._bucket.put_object(Key=f"{self._prefix}/{name}", Body=content)
        return f"{self.url}/{name}"

    def upload(self, path):
        """A file or a folder, by its relative path."""
        for file in (Path(path), *Path(path).rglob("*")):
            if file.is_file():
                self.put(file, file.read_bytes())
        return f"{self.url}/{path}"

    def get(self, name):
        return self._bucket.Object(f"{self._prefix}/{name}").get()["Body"].read()

    def remove(self, name):
        self._bucket.Object(f"{self._prefix}/{name}").delete()

    def tags(self, start=""):
        """By the name of each object that starts so."""
        found = self._bucket.objects.filter(Prefix=f"{self._prefix}/{start}")
        return {each.key.removeprefix(f"{self._prefix}/"): (each.e_tag, each.last_modified) for each in found}

    def download(self, start, folder):
        for name in self.tags(start):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.get(name))
        return folder / start
