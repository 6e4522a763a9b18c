PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test slow grid lint docs lowest

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed
	$(BIN)/pytest -n 2

slow: .venv/installed
	$(BIN)/pytest -n 2 -m "slow and not grid"

grid: .venv/installed
	$(BIN)/pytest -n 2 -m grid

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Afresh each time, so that every link is checked. A warning is an error.
docs: .venv/installed
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html in a browser."

# The tests, with every package that pyproject.toml bounds at the lowest version that it admits.
lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest -n 2 -m "not grid"

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	grep -oE '[[:alnum:]-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/pins.txt --editable ".[test]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
