PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Without cached bytecode, every worker would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help repl lab test lint format bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "%-8s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

repl: $(VENV)/.runs ## Open the REPL
	@$(BIN)/imlir

lab: $(VENV)/.develops ## Open the course in JupyterLab
	@$(BIN)/imlir lab

test: $(VENV)/.develops ## Run the tests
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.develops ## Check style, formatting and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.develops ## Format the code and sort its imports
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.develops ## Time imlir beside its peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.develops: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@ $(VENV)/.runs
