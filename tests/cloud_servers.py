"""Stand-ins on loopback for Google's and Azure's stores. They serve a folder, for reading only."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

BUCKET = "bucket"


class _Store(BaseHTTPRequestHandler):
    def answer(self, status, content=b"", headers=()):
        self.send_response(status)
        for name, value in (("Content-Length", len(content)), *dict(headers).items()):
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def file_after(self, marker):
        name = unquote(urlsplit(self.path).path.partition(marker)[2])
        path = Path(self.server.folder, name)
        return name, path.read_bytes() if path.is_file() else None

    def log_message(self, *_):
        pass


class _Google(_Store):
    def do_GET(self):
        name, content = self.file_after(f"/b/{BUCKET}/o/")
        if content is None:
            self.answer(404, b"{}")
        elif "alt=media" in self.path:
            self.answer(200, content)
        else:
            about = {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": len(content)}
            self.answer(200, json.dumps(about).encode(), {"Content-Type": "application/json"})


class _Azure(_Store):
    def do_GET(self):
        _, content = self.file_after(f"/{BUCKET}/")
        if content is None:
            self.answer(404, headers={"x-ms-error-code": "BlobNotFound"})
            return
        headers = {"x-ms-blob-type": "BlockBlob", "ETag": '"1"'}
        headers["Content-Range"] = f"bytes 0-{len(content) - 1}/{len(content)}"
        self.answer(206 if self.command == "GET" else 200, content, headers)

    do_HEAD = do_GET


@contextmanager
def _serving(handler, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def gcs_server(folder):
    """Yield the variables under which `gs://bucket` is `folder`, and no credentials are sought."""
    with _serving(_Google, folder) as url:
        yield {
            "STORAGE_EMULATOR_HOST": url,
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": url.removeprefix("http://"),
            "GCE_METADATA_IP": url.removeprefix("http://"),
            "CLOUDSDK_CONFIG": str(Path(folder, "absent")),
            "GOOGLE_APPLICATION_CREDENTIALS": str(Path(folder, "absent")),
        }


@contextmanager
def azure_server(folder):
    """Yield the variables under which `az://bucket` is `folder`."""
    with _serving(_Azure, folder) as url:
        login = f"AccountName=test;AccountKey={base64.b64encode(b'test').decode()}"
        yield {"AZURE_STORAGE_CONNECTION_STRING": f"{login};BlobEndpoint={url}/test"}
