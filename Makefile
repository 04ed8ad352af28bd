PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: lab test test-long lint check-install browser survey notebooks docs benchmarks

lab: .venv/.installed
	$(BIN)/jupyter lab --ip=127.0.0.1 $$([ "$$(id -u)" = 0 ] && echo --allow-root) notebooks/01_quickstart.ipynb

test: .venv/.installed
	$(BIN)/pytest -n 2 -ra --dist worksteal -m "not long and not slow"

test-long: .venv/.installed
	$(BIN)/pytest -n 2 -ra --dist worksteal -m "long and not slow"

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict webnn_lab

check-install: .venv/.installed
	$(BIN)/python tools/check_install.py

browser: .venv/.installed
	$(BIN)/python tools/get_test_browser.py

survey: .venv/.installed
	$(BIN)/python tools/record_survey.py

notebooks: .venv/.installed
	$(BIN)/python tools/run_notebooks.py

docs: .venv/.installed
	$(BIN)/python tools/generate_docs.py

benchmarks: .venv/.installed
	for name in inference conversion proposal browser explorer scale; do $(BIN)/python benchmarks/$$name.py || exit 1; done

.venv/.installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "webnn-lab needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[lab,browser,dev]"
	touch $@
