"""The open questions of the dynamic shape proposal, each as a function from one model to its figures.

A figure is a number, a text, a list of texts, or a list of dicts that `details` turns into a table. None is unknown.
The docstrings define the figures, and the manual's page of questions is generated from them.
"""

from webnn_lab.evidence.model_analysis import QUESTIONS, Study
from webnn_lab.evidence.questions import (
    chains,  # noqa: F401 (they fill the table)
    operators,  # noqa: F401 (they fill the table)
    runs,  # noqa: F401 (they fill the table)
    sizes,  # noqa: F401 (they fill the table)
)
from webnn_lab.evidence.questions import output_sizes as guessing  # noqa: F401 (they fill the table)

__all__ = ["QUESTIONS", "Study"]
