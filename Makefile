PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-full test-cluster test-oldest bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/pathmlm fit pathmlm:weather_train.jsonl --run_dir runs/weather --minutes 10

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-full: test
	$(BIN)/pytest -m full

# Needs SLURM: apt-get install slurmctld slurmd slurm-client munge
test-cluster: install
	$(BIN)/pytest -m cluster

# The oldest version of each library that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	build/oldest/bin/pip install --quiet uv
	build/oldest/bin/uv pip install --quiet --python build/oldest/bin/python --resolution lowest-direct \
		--editable '.[deepspeed,lora,serve]' 'pytest>=8' 'hypothesis>=6.100' 'openai>=1.60'
	build/oldest/bin/pytest -m 'oldest and not full'

bench-gpu: install
	$(BIN)/python benchmarks/gpu.py
