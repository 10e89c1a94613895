PYTHON ?= python3.11
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: install demo lint test test-all

install: .venv/installed

# torch goes first, so that a build of it that is already at hand is not replaced by another.
# Only two model files of Pipecat's are used, for the baseline, so its dependencies are left out.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable ".[train,serve,synth,dev]"
	$(PIP) --no-deps pipecat-ai
	touch $@

demo: install
	$(BIN)/turncue demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest

test-all: test
	$(BIN)/pytest -m slow -rA
