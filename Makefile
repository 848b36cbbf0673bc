PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-full test-oldest bench-gpu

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

# The oldest version of each library that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	build/oldest/bin/pip install --quiet uv
	build/oldest/bin/uv pip install --quiet --python build/oldest/bin/python --resolution lowest-direct \
		--editable '.[deepspeed,lora]' 'pytest>=8' 'hypothesis>=6.100'
	build/oldest/bin/pytest -m 'oldest and not full'

bench-gpu: install
	$(BIN)/python benchmarks/gpu.py
