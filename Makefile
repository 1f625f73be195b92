PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: demo test bench lowest

demo: .venv/.installed
	$(BIN)/gpuface demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

bench: .venv/.installed-dev
	$(BIN)/python -m bench

# A wheel beside the oldest release of each dependency that pyproject.toml allows. The first run downloads some GB.
lowest: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	rm -rf $(LOWEST) build
	$(BIN)/uv venv --quiet --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --requirements pyproject.toml .
	$(LOWEST)/bin/gpuface --help > /dev/null
	$(LOWEST)/bin/gpuface demo -o $(LOWEST)/out
	for to in openface elan states; do $(LOWEST)/bin/gpuface export $(LOWEST)/out --to $$to || exit; done
	$(BIN)/uv pip install --quiet --python $(LOWEST) hypothesis pip pytest
	$(LOWEST)/bin/pytest tests/test_install.py tests/test_walkthrough.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@ .venv/.installed
