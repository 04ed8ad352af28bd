"""The open questions of the dynamic shape proposal, each as a function from one model to its figures.

A figure is a number, a text, a list of texts, or a list of dicts that `details` turns into a table. None is unknown.
The docstrings define the figures, and the manual's page of questions is generated from them.
"""

from webnn_lab.evidence.model_analysis import QUESTIONS, Study
from webnn_lab.evidence.questions import chains, operators, output_sizes, runs, sizes  # noqa: F401 (they fill QUESTIONS)

__all__ = ["QUESTIONS", "Study"]
