PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python

KERNEL_TESTS = tests/ops tests/detect $(addprefix tests/nets/test_,layers.py alexnet.py vit.py finetune.py)

.PHONY: install demo test lint benchmark gpu-check

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/prcnn demo --out runs/demo

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup --durations=10

benchmark: $(VENV)/installed-test
	mkdir -p runs
	$(BIN)/python tools/benchmark.py --json runs/benchmark.json

# On a machine with an NVIDIA GPU: test the kernels there and fill in the benchmark table.
gpu-check: $(VENV)/installed-test
	$(INSTALL) --editable ".[cuda]"
	$(BIN)/python -c "from prcnn_jax import Devices; print(Devices.select('gpu').name)"
	JAX_DEFAULT_MATMUL_PRECISION=highest $(BIN)/pytest $(KERNEL_TESTS)
	mkdir -p runs
	$(BIN)/python tools/benchmark.py --platform gpu --json runs/benchmark-gpu.json

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/installed: setup.cfg requirements.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode --editable .
	touch $@

$(VENV)/installed-test: $(VENV)/installed
	$(INSTALL) --editable ".[test]"
	touch $@
