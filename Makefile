PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/dev

.PHONY: demo test lint test-triton test-families

demo: .venv/runtime
	$(BIN)/cascade generate -c small "Write a Python function that checks whether a number is prime."

test: lint test-triton
	$(BIN)/pytest -q --ignore tests/triton

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Triton is either an interpreter or a compiler for the life of a process. The second run also uses a card, if any.
test-triton: $(INSTALLED)
	TRITON_INTERPRET=1 $(BIN)/pytest -q tests/triton/test_kernels.py tests/triton/test_states.py -k "not cuda"
	$(BIN)/pytest -q tests/triton -k "not cpu"

test-families: $(INSTALLED)
	$(BIN)/pytest -q -m families tests/models

.venv/runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e .
	touch $@

$(INSTALLED): .venv/runtime
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@
