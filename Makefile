PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: run test test-slow bench reference

run: $(VENV)/installed ## Train both offline presets
	$(BIN)/python train.py gcr/digits
	$(BIN)/python train.py promptcal/digits

test: $(VENV)/installed ## Lint, type-check and run the quick tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

test-slow: $(VENV)/installed ## The tests that take minutes
	$(BIN)/pytest -m slow

reference: $(VENV)/installed ## Generate docs/reference.md from the docstrings
	$(BIN)/python docs/build_reference.py > docs/reference.md

bench: $(VENV)/installed ## Time against PyTorch; takes about half an hour on two cores
	$(BIN)/python -m pip install --quiet torch==2.13.0 transformers
	$(BIN)/python -m benchmarks $(CASES)
	$(BIN)/python -m benchmarks.loading

# uv installs the same pinned packages as pip, in seconds rather than minutes.
$(VENV)/installed: pyproject.toml constraints.txt gcr_jax/__init__.py
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@
