"""Execute the notebooks in place. Widgets, timings and progress bars are dropped: they do not outlive the kernel."""

from pathlib import Path

import nbclient
import nbformat

for path in sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb")):
    notebook = nbformat.read(path, 4)
    nbclient.execute(notebook, cwd=str(path.parent), timeout=600, record_timing=False, store_widget_state=False)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            live = "application/vnd.jupyter.widget-view+json"
            cell.outputs = [o for o in cell.outputs if live not in o.get("data", {}) and o.get("name") != "stderr"]
    nbformat.write(notebook, path)
