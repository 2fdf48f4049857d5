# Each target but gpu-check does its own set-up in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --no-compile
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
KERNEL_SOURCES = $(wildcard src/proattention/_ops/native/csrc/*)

# Without cached bytecode, every process that a test starts compiles torch and transformers again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo bench docs gpu-check test test-unit test-integration test-slow test-timm lint format

demo: $(VENV)/.product
	$(BIN)/proattention demo

bench: $(VENV)/.product
	$(BIN)/proattention bench

docs: $(VENV)/.tools
	$(BIN)/mkdocs build

# It installs nothing, so that it needs no network. Without .venv it uses $(PYTHON).
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m tests.devices.check $(OPTIONS)

# A first mypy run takes a minute on one core, so the tests start beside it.
test: $(VENV)/.tools
	$(MAKE) --no-print-directory --jobs 2 lint test-unit

test-unit: $(VENV)/.tools
	HF_HUB_OFFLINE=1 $(PYTEST)

test-integration: $(VENV)/.tools
	$(PYTEST) -m "(integration or hub) and not slow"

test-slow: $(VENV)/.tools
	$(BIN)/pytest -m slow

# torchvision breaks transformers beside a torch that it was not built for, so timm lives apart.
test-timm:
	$(PYTHON) -m venv $(VENV)-timm
	$(VENV)-timm/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 timm==1.0.32 pytest hypothesis --editable .
	$(VENV)-timm/bin/pytest tests/adapters/test_timm.py

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

format: $(VENV)/.tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml setup.py requirements-dev.txt $(KERNEL_SOURCES) | $(BIN)/python
	$(INSTALL) --constraint requirements-dev.txt --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(INSTALL) --requirement requirements-dev.txt
	touch $@
