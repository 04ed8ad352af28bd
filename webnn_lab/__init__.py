from webnn_lab.errors import *
from webnn_lab.inference.loading import load
from webnn_lab.inference.shapes import infer
from webnn_lab.symbolic.constraints import Bounds
