PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-accuracy lint accuracy bench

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

bench: $(INSTALLED)
	$(BIN)/python benchmarks/packet_loop.py

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shardsim needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
