PYTHON ?= python3
BIN := .venv/bin
BUF := npx --yes @bufbuild/buf@1.76.0

.PHONY: run test lint format generate bench soak fuzz

run: .venv/installed
	$(BIN)/npumux serve --demo

test: .venv/installed-test
	$(BIN)/pytest -n 3 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python protos/generate.py --check
	$(BUF) lint protos

format: .venv/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

generate: .venv/installed-dev
	$(BIN)/python protos/generate.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "npumux needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
