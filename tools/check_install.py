"""Install a built wheel, then the last commit by its git URL, each into a fresh environment, and run the main job.

Only the base dependencies are installed. The job runs outside the checkout, in an ASCII locale.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
JOB = r"""
import sys
from pathlib import Path

import webnn_lab as wl

assert Path(wl.__file__).is_relative_to(sys.prefix)
for name in wl.__all__:
    getattr(wl, name)
model = wl.load("tiny_transformer")
model.name = "mod\u00e8le \u6a21\u578b"
assert wl.infer(model).constraints.range("sequence_length") == (1, 512, 1)
graph = wl.read_graph(wl.convert(model).save("m.webnn"))
assert graph.name == model.name and "buildGraph" in graph.to_js() and wl.compare(model, graph).ok
assert model.name in wl.report(model).save("report.md").read_text("utf-8")
survey = wl.load_results(wl.save_results(wl.survey([model], cache="cache", progress=False), "survey.json"))
assert list(survey.status) == ["ok"]
assert "sequence_length" in wl.explore(model).save("explorer.html").read_text("utf-8")
assert "install" in wl.polyfill()
assert "Playwright" in wl.backends().set_index("backend").note["browser"]
"""


def check(requirement, folder):
    venv.create(folder, with_pip=True)
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(
        [programs / "python", "-m", "pip", "install", "-q", "--no-compile", requirement], env=env, check=True
    )
    env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for command in (
        ["python", "-c", JOB],
        ["webnn-lab", "validate", "m.webnn"],
        ["webnn-lab", "report", "tiny_unet", "--output", "report.html"],
    ):
        subprocess.run([programs / command[0], *command[1:]], cwd=folder, env=env, check=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # From a copy, so that nothing is left in the checkout and no earlier build gets into the wheel.
        unwanted = shutil.ignore_patterns(".*", "build", "data", "*.egg-info", "__pycache__")
        source = shutil.copytree(ROOT, folder / "source", ignore=unwanted)
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True)
        wheel = next(folder.glob("*.whl"))
        files = {path.relative_to(source).as_posix() for path in source.glob("webnn_lab/**/*") if path.is_file()}
        with zipfile.ZipFile(wheel) as archive:
            if missing := files.difference(archive.namelist()):
                sys.exit(f"The wheel lacks {', '.join(sorted(missing))}. See package-data in pyproject.toml.")
        check(wheel, folder / "from wheel")
        if (ROOT / ".git").exists():
            check(f"git+{ROOT.as_uri()}", folder / "from git")


if __name__ == "__main__":
    main()
