import pytest
from support import unavailable

import webnn_lab as wl
from webnn_lab.backend.provider_log import package_files


@pytest.fixture
def onnxruntime_web(browser):
    try:
        return package_files()
    except wl.BackendError as error:
        unavailable("onnxruntime-web (`make onnxruntime-web`)", error)
