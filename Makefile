PYTHON ?= python3
# Extra packages for pip, such as a pinned torch or "jax[cuda13]".
WITH ?=
BIN := .venv/bin

.PHONY: run test lint bench

run: .venv/.installed
	$(BIN)/python scripts/rollout.py --batch 8192

test: .venv/.installed-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e . $(WITH)
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]" $(WITH)
	touch $@ .venv/.installed
