PYTHON ?= python3
OLD_PYTHON ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin
EXAMPLES ?= 50000
SECONDS ?= 900

.PHONY: demo test test-exhaustive lint bench fuzz fuzz-files wheel-check test-oldest test-lowest test-old-runtime

demo: $(VENV)/.verify
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not exhaustive" $(ARGS)

# The long sweeps: generated models, the manual's code, mutations and interrupted writes.
test-exhaustive: $(VENV)/.dev
	$(BIN)/pytest -n auto --dist worksteal -m exhaustive $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py $(ARGS)

# The property tests on EXAMPLES new models, shared out among the properties.
fuzz: $(VENV)/.dev
	ONNXLINK_EXAMPLES=$(EXAMPLES) $(BIN)/pytest -n auto --dist worksteal -m hypothesis

# Damaged files through the reader and the transformations, for SECONDS.
fuzz-files: $(VENV)/.fuzz
	$(BIN)/python tests/generated/fuzz_files.py -max_total_time=$(SECONDS)

wheel-check: $(VENV)/.dev
	.ci/wheel-check $(BIN)/python

# The oldest onnx that pyproject.toml allows.
test-oldest:
	$(MAKE) test VENV=.venv-oldest PINS=onnx==1.18.0 \
		ARGS='-m "not large and not download" --ignore tests/verifying/test_mutations.py'

# The core tests, with every dependency at the lower bound that pyproject.toml declares.
LOWEST := numpy==1.24.0 onnx==1.18.0 protobuf==4.25.1 rich==13.0.0 tomli-w==1.0.0 typer==0.16.0 \
	webencodings==0.5.1 onnxruntime==1.22.0
CORE := tests/test_cases.py tests/inlining tests/linking tests/commands/test_recipes.py
# These cases have an IR version or an opset that onnxruntime 1.22 does not load.
TOO_NEW := sharding-spec or keeps-annotations or device-configuration or jax_ or image_classifier
test-lowest:
	$(MAKE) test VENV=.venv-lowest PINS='$(LOWEST)' ARGS='-m "not large and not download" -k "not ($(TOO_NEW))" $(CORE)'

# Converted models in onnxruntime 1.15.1, which has wheels up to Python 3.11.
test-old-runtime: $(VENV)/.dev .venv-old-runtime/.installed
	ONNXLINK_OLD_PYTHON=.venv-old-runtime/bin/python $(BIN)/pytest tests/reading/test_old_runtime.py

.venv-old-runtime/.installed:
	$(OLD_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet onnxruntime==1.15.1 'numpy<2'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
