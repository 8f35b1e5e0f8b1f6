PYTHON ?= python3
NEWEST ?= python3.14
BIN := .venv/bin

.PHONY: demo test test-long test-slow test-newest lint

demo: .venv/installed
	$(BIN)/yolojax demo

test: .venv/installed-test
	$(BIN)/pytest -n 2

test-long: .venv/installed-test
	$(BIN)/pytest -n 2 -m "long and not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest -n 2 -m slow

# Python 3.11 is limited to JAX 0.10. This pass shows what users of a later Python get.
test-newest:
	rm -rf .venv-newest
	$(NEWEST) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet . beartype hypothesis pytest pytest-xdist
	.venv-newest/bin/pip list 2>/dev/null | grep -E '^(jax|flax|optax) '
	.venv-newest/bin/pytest -n 2 -m "not slow" $(wildcard tests/test_reference_*.py tests/*/test_reference_*.py) \
		tests/runtime/test_compiling.py \
		tests/training/test_training.py::test_a_network_learns_and_a_bare_eval_scores_the_latest_run

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/pip install --quiet --no-deps pnnx  # its program runs without the PyTorch that it asks for
	touch $@ .venv/installed
