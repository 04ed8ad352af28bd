"""Random ONNX graphs, checked against onnxruntime with its optimiser off. `make fuzz` runs this package.

generate.py makes a Case from a seed, with the recipes. checks.py judges it, shrink.py cuts a failure down, and
worker.py does all three in a process that may hang or crash. mutation.py measures how much checks.py would notice.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
