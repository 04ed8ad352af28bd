import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("MPLBACKEND", "agg")

from support import unavailable

import webnn_lab as wl


@pytest.fixture(scope="session")
def browser():
    from webnn_lab.runtime.browser_process import shared_browser

    try:
        shared_browser()
    except wl.BackendError as error:
        unavailable(str(error))
    return "browser"


@pytest.fixture(params=["cpu", "browser"])
def backend(request):
    return request.getfixturevalue("browser") if request.param == "browser" else request.param
