PYTHON ?= python3
VENV ?= .venv
VERSION := $(shell cat .python-version)
BIN = $(VENV)/bin
UV = .uv/bin/uv
INSTALL = $(UV) pip install --quiet --python $(BIN)/python

.PHONY: install demo test lint benchmark gpu-check

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/prcnn demo --out runs/demo

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest -n 2 --dist loadgroup --durations=10 \
		--jaxtyping-packages=prcnn_jax.ops,prcnn_jax.detect,beartype.beartype

benchmark: $(VENV)/installed-test
	mkdir -p runs
	$(BIN)/python tools/benchmark.py --json runs/benchmark.json

# Installs nothing: it uses the JAX and PyTorch of .venv, or else of the machine.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) tools/gpu_check.py

# Any Python can install uv. Outside this folder, pyenv does not insist on .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

# uv finds that version of Python on this machine, or downloads it.
$(BIN)/python$(VERSION): | $(UV)
	$(UV) venv --quiet --clear --seed --python $(VERSION) $(VENV)

$(VENV)/installed: setup.cfg requirements.txt | $(BIN)/python$(VERSION) $(UV)
	$(INSTALL) --compile-bytecode --editable .
	touch $@

$(VENV)/installed-test: $(VENV)/installed
	$(INSTALL) --editable ".[test]"
	touch $@
