PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test quick lint lowest bench thorough docs

demo: .venv/installed
	$(BIN)/workerplan demo -o out/demo

lab: .venv/installed
	$(BIN)/jupyter lab notebooks/1-quick-estimate.ipynb --ServerApp.root_dir=.

test: .venv/installed-dev lint
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not real" --cov
	$(BIN)/pytest -m real

quick: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pytest -q --numprocesses auto -m "not real and not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lowest: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/lowest

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

# The audit's seeds come from the clock, so no fault has been fixed on them.
thorough: .venv/installed-dev
	first=$$(date +%s); $(BIN)/python -m benchmarks.audit $$first-$$((first + 31))
	$(MAKE) lowest bench

docs: .venv/installed-dev
	$(BIN)/python docs/reference.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "workerplan needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/installed
