PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint reference chaos bench

demo: $(BIN)/.installed
	$(BIN)/turnkeeper demo

test: $(BIN)/.installed-dev
	$(BIN)/pytest -n auto --dist loadgroup $(ARGS)

lint: $(BIN)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(BIN)/.installed
	$(BIN)/python docs/make_reference.py

chaos: $(BIN)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m host.chaos $(ARGS)
	PYTHONPATH=tests $(BIN)/python -m workspace.stress.run $(STRESS_ARGS)

bench: $(BIN)/.installed-dev
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[bench]'
	$(BIN)/python bench/run.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

$(BIN)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ $(BIN)/.installed

-include make/*.mk
