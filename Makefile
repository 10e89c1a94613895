PYTHON ?= python3.11
BIN := .venv/bin
FRAMEWORKS ?= pipecat-ai==1.15.0 livekit-agents==1.8.10
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# Two at a time. Threads that spin while they wait would starve the other.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadgroup
# A cluster's HAProxy listens on every interface, so these checks get a network with nothing else in it.
IN_OWN_NETWORK := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh
conda = -@test -x .tools/bin/$(1) || ! command -v micromamba >/dev/null || \
	micromamba $$(test -d .tools && echo install || echo create) --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge $(2)

.PHONY: install tools demo lint test test-all drills check-deploy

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
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# The servers that tests run against. Without micromamba those tests are skipped, and say so.
tools:
	$(call conda,weed,seaweedfs postgresql)

# Pipecat's pins differ from the platform's, so the frameworks get the base package in an environment of their own.
.venv-frameworks/installed: pyproject.toml
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet --no-compile --editable ".[pipecat,livekit,twilio]" $(FRAMEWORKS) \
		livekit-plugins-openai "deepgram-sdk<8" pytest pyarrow
	touch $@

test: lint tools .venv-frameworks/installed
	$(PYTEST)
	.venv-frameworks/bin/pytest tests/frameworks

test-all: test
	$(PYTEST) -m slow -rA
	$(MAKE) drills check-deploy

drills: install tools
	$(IN_OWN_NETWORK) $(BIN)/pytest -q tests/drills/test_*.py

# KUBERAY_CRDS names the folder with KubeRay's CRDs.
check-deploy: install tools
	$(call conda,helm,kubernetes-helm kubernetes-server kubernetes-client etcd opentofu terraform-provider-aws)
	$(IN_OWN_NETWORK) $(BIN)/pytest tests/deploy/test_*.py
