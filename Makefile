PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-accuracy lint accuracy bench reports

demo: $(INSTALLED)
	$(BIN)/shardsim run dlrm
	$(BIN)/shardsim run llama_decode_matmul

test: $(INSTALLED)
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m 'not accuracy'

test-accuracy: $(INSTALLED)
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m accuracy

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: $(INSTALLED)
	$(BIN)/python benchmarks/accuracy.py --publish --out reports/accuracy.csv
	$(BIN)/python benchmarks/imported.py

bench: $(INSTALLED)
	$(BIN)/python benchmarks/bench.py $(FLAGS)

reports: $(INSTALLED)
	$(BIN)/shardsim run dlrm --out reports/dlrm
	$(BIN)/shardsim run llama_decode_matmul --out reports/llama_decode_matmul
	mkdir -p reports/examples
	cp reports/dlrm/report.html reports/examples/dlrm.html
	cp reports/llama_decode_matmul/report.html reports/examples/llama_decode_matmul.html
	cp reports/dlrm/utilization.png docs/images/utilization.png

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shardsim needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
