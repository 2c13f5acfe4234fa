PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Two test processes of one thread each keep two cores busy.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: install demo test test-slow lint bench gpu

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/braidseg train -m experiment=demo out=runs/demo
	$(BIN)/braidseg report runs/demo --out report

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.13 ci --error-on-warnings

bench: install
	$(BIN)/python benchmarks/inference.py

gpu: install
	$(BIN)/python benchmarks/gpu/check.py
