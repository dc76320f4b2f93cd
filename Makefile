PYTHON ?= python3
# Extra packages for pip, such as a pinned torch or "jax[cuda13]".
WITH ?=
BIN := .venv/bin
# The GPU compiler needs Python 3.12 or later, and an environment of its own.
GPU_PYTHON ?= python3.12

.PHONY: run test test-commands quick test-lowest lint docs bench gpu-check

run: .venv/.installed
	$(BIN)/python scripts/rollout.py --batch 8192

test: .venv/.installed-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

test-commands: .venv/.installed-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal tests/shell_blocks.py

quick: .venv/.installed-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m quick

# Needs uv. Tests in a throwaway environment, with each direct dependency at the lowest version declared.
test-lowest:
	venv=$$(mktemp -d) && trap 'rm -rf "$$venv"' EXIT && uv venv -q --python 3.11 "$$venv" && \
	uv pip install -q --python "$$venv" --resolution lowest-direct -e ".[test]" && \
	"$$venv/bin/python" -m pytest -q -n 2 --dist worksteal

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-docs
	PATH=$(BIN):$$PATH mkdocs build

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

gpu-check: .venv-gpu/.installed
	.venv-gpu/bin/python -m benchmarks.gpu_check $(ONLY)

# Launch counts belong to one version of the compiler.
.venv-gpu/.installed: pyproject.toml
	$(GPU_PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install -q -e . nvidia-cuda-nvcc \
		$(addsuffix ==0.12.1,jax jaxlib jax-cuda13-pjrt jax-cuda13-plugin)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e . $(WITH)
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]" $(WITH)
	touch $@ .venv/.installed
