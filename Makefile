PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-full

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/pathmlm train --config configs/demo.yaml
	$(BIN)/pathmlm train --config configs/demo-path.yaml
	$(BIN)/python examples/compare.py runs/demo/model runs/demo-path/model

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest

test-full: test
	$(BIN)/pytest -m full
