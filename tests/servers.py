"""Real servers on loopback."""

import os
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from tests.jobs import free_port


@contextmanager
def _serving(command, url):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while True:
            with suppress(OSError), urllib.request.urlopen(url, timeout=5):
                break
            assert process.poll() is None and time.monotonic() < deadline, command
            time.sleep(0.2)
        yield
    finally:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


@contextmanager
def s3_server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with _serving(command, url := f"http://127.0.0.1:{port}"):
        yield url


@contextmanager
def mlflow_server(folder):
    port = free_port()
    command = [
        *("env", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"),
        f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        *(sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)),
        *("--workers", "1", "--backend-store-uri", f"sqlite:///{folder}/server.db"),
        *("--artifacts-destination", str(folder / "artifacts")),
    ]
    with _serving(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"


class _Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].lstrip("/")
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        fault = self.server.fault(name)
        asked = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0]
        self.server.starts.append(start := 0 if fault == "no ranges" else int(asked))
        if fault == "refuse":
            self.send_error(503)
        elif fault or start:
            content = Path(self.directory, name).read_bytes()[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            sent = content[: len(content) // 2] if fault in ("cut", "stall") else content
            self.wfile.write(sent[::-1] if fault == "corrupt" else sent)
            self.wfile.flush()
            time.sleep(5 * (fault == "stall"))
        else:
            super().do_GET()

    def do_HEAD(self):
        refused = self.server.fault(self.path.lstrip("/")) == "refuse"
        self.send_error(503) if refused else super().do_HEAD()

    def log_message(self, *_):
        pass


@contextmanager
def file_server(folder, fault=lambda name: None):
    """`fault(name)` may answer "refuse", "cut", "stall", "corrupt" or "no ranges" for a request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=folder)) as server:
        server.fault, server.requests, server.starts = fault, [], []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
