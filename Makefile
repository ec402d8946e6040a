# Each target makes its own environment under build/.
PYTHON ?= python3
BACKENDS ?= tensorflow jax torch
GPU_BACKEND ?= jax
GPU_EXTRA = $(if $(filter jax,$(GPU_BACKEND)),jax-cuda,cuda)
export TF_CPP_MIN_LOG_LEVEL ?= 2

.PHONY: demo test test-slow lint gpu
.PRECIOUS: build/env-%/ready

demo: build/env-examples/ready
	$(<D)/bin/python examples/demo.py

test: build/env-test/ready
	set -e; for backend in $(BACKENDS); do \
		KERAS_BACKEND=$$backend $(<D)/bin/python -m pytest -q -n 2 --dist worksteal; \
	done

test-slow: build/env-test/ready
	KERAS_BACKEND=tensorflow $(<D)/bin/python -m pytest -q -n 2 --dist worksteal -m slow

lint: build/env-test/ready
	$(<D)/bin/ruff check .
	$(<D)/bin/ruff format --check .
	$(<D)/bin/mypy

gpu: export KERAS_BACKEND = $(GPU_BACKEND)
gpu: build/env-test,$(GPU_EXTRA)/ready
	$(<D)/bin/python -m benchmarks.update --require-gpu
	$(<D)/bin/python -m pytest -q

# The folder's name lists the extras to install.
build/env-%/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -e '.[$*]'
	touch $@
