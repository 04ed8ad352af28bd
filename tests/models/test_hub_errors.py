"""What the Hub can answer, from a stand-in on 127.0.0.1."""

import hashlib
import http.server
import json
import os
import re
import subprocess
import sys
import threading

import onnx
import pytest

import webnn_lab as wl

COMMIT = "a" * 40


def repositories(folder):
    onnx.save(wl.load("tiny_unet").to_proto(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    model, data = (folder / "m.onnx").read_bytes(), (folder / "m.data").read_bytes()
    return {
        "test/external": {"onnx/model.onnx": model, "onnx/m.data": data},
        "test/escaping": {"onnx/model.onnx": model.replace(b"m.data", b"../abc"), "abc": data},
        "test/several": {"a.onnx": model, "b.onnx": model},
        "test/weights": {"model.safetensors": data},
    }


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """The outcome of each `load`, all from one process, since the Hub's client reads its settings once."""
    folder = tmp_path_factory.mktemp("hub")
    stored = repositories(folder)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name, kind, file = re.match(
                r"(?:/api/models)?/(test/\w+)/?(tree|resolve|)(?:/\w+/?)?([^?]*)", self.path
            ).groups()
            files, headers = stored.get(name, {}), {"X-Repo-Commit": COMMIT}
            listing = [{"type": "file", "path": path, "size": len(data), "oid": COMMIT} for path, data in files.items()]
            body = files.get(file, b"") if kind == "resolve" else json.dumps(listing).encode()
            error = (
                "GatedRepo" if name == "test/gated" else "RepoNotFound" if not files else not body and "EntryNotFound"
            )
            body = b"{}" if error else body
            self.send_response(403 if error == "GatedRepo" else 404 if error else 200)
            headers |= {"X-Error-Code": error} if error else {"ETag": hashlib.sha1(body).hexdigest()}
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    code = """
import json, sys, webnn_lab as wl
def outcome(*args):
    try:
        return wl.compare(wl.load(*args)).headline()
    except wl.LabError as error:
        return str(error)
print(json.dumps({case: outcome(*case.split()) for case in sys.argv[1:]}))
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(folder),
            "NO_PROXY": "127.0.0.1",
        }
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
        online = subprocess.check_output([sys.executable, "-c", code, *CASES], env=env)
        server.shutdown()
    offline = subprocess.check_output([sys.executable, "-c", code, *OFFLINE], env=env | {"HF_HUB_OFFLINE": "1"})
    return json.loads(online), json.loads(offline)


CASES = {
    "test/external": "agrees",
    "test/escaping": "outside the model's folder",
    "test/several": r"several ONNX files. Name one of them:\s+test/several/a.onnx\s+test/several/b.onnx",
    "test/external/onnx/model.onnx": "agrees",
    "test/external/onnx": "agrees",
    "https://huggingface.co/test/external/blob/main/onnx/model.onnx": "agrees",
    "test/several/a.onx.onnx": "Did you mean 'a.onnx'",
    "test/several/a.onnx b.onnx": "Two files",
    "test/unknown/model.onnx": "no local file test/unknown/model.onnx, and test/unknown is neither",
    "test/several a.onx.onnx": "Did you mean 'a.onnx'",
    "test/several a.onnx": "no file m.data",
    "test/weights": "no ONNX file",
    "test/unknown": "neither a file nor a repository",
    "test/unknown model.onnx": "neither a file nor a repository",
    "test/gated": "gated.*hf auth login",
    "test/gated model.onnx": "gated.*hf auth login",
}
OFFLINE = {"test/external/onnx/model.onnx": "agrees", "test/external": "agrees", "test/weights": "offline.*local path"}


@pytest.mark.long
def test_each_answer_is_explained(answers):
    for expected, outcomes in zip((CASES, OFFLINE), answers):
        assert {case: text for case, text in outcomes.items() if not re.search(expected[case], text)} == {}
