# The version in .python-version if it is on PATH or uv has it, and otherwise python3.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell python$(PYTHON_VERSION) -c "import sys; print(sys.executable)" 2>/dev/null \
	|| uv python find $(PYTHON_VERSION) 2>/dev/null || echo python3)
# cuda12 suits an NVIDIA driver older than 580. The emulator needs cuda13.
CUDA ?= cuda13
BIN = .venv/bin
PYTEST = pytest --numprocesses auto --maxprocesses 8 --dist loadfile

.PHONY: demo test test-lowest lint benchmark

demo: .venv/.$(if $(shell command -v nvidia-smi),$(CUDA),core)
	$(BIN)/python examples/demo.py

test: .venv/.test .venv/.$(CUDA)
	$(BIN)/python -m $(PYTEST)

# The same tests with the oldest version of each dependency that pyproject.toml allows. It needs uv.
test-lowest:
	uv venv --quiet --clear .venv/lowest
	uv pip install --quiet --python .venv/lowest --resolution lowest-direct --editable ".[test,$(CUDA)]"
	.venv/lowest/bin/python -m $(PYTEST)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/.benchmark
	$(BIN)/python -m benchmarks.fit $(if $(DATA),--data $(DATA))

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each of these files marks an extra as installed.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
