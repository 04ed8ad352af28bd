import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import unavailable

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PYTHON = Path(os.environ.get("WEBNN_LAB_PYWEBNN") or CACHE / "webnn-lab" / "pywebnn" / "bin" / "python")


@pytest.fixture(scope="session")
def pywebnn(tmp_path_factory):
    """A function from feeds and a request of pywebnn_peer.py to the outputs, which pywebnn gives as float64."""
    if not PYTHON.exists():
        unavailable("pywebnn (`make pywebnn`)")
    folder = tmp_path_factory.mktemp("pywebnn")
    command = [PYTHON, "-I", Path(__file__).with_name("pywebnn_peer.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def ask(feeds, **request):
            np.savez(folder / "feeds.npz", **feeds)
            request |= {"feeds": folder / "feeds.npz", "to": folder / "outputs.npz"}
            print(json.dumps(request, default=str), file=peer.stdin, flush=True)
            assert json.loads(peer.stdout.readline()) is None
            with np.load(folder / "outputs.npz") as outputs:
                return dict(outputs)

        yield ask
