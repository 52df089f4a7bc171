"""Downloads of pretrained encoders, from a model hub on the loopback interface."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

WEIGHTS = b"weights"


class HubRequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"ETag": '"abc"', "X-Repo-Commit": "0" * 40, "Content-Length": len(WEIGHTS)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)


@pytest.fixture
def hub_url():
    with HTTPServer(("127.0.0.1", 0), HubRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.needs_torch
def test_download_timm_weights_accepts_a_very_large_timeout(hub_url, tmp_path):
    environment = os.environ | {
        "HF_ENDPOINT": hub_url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
    }
    code = "from edgeseg.models.registry import download_timm_weights as d; print(d('encoder', '', '').read_text())"

    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)

    assert process.stdout == "weights\n", process.stderr
