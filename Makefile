PYTHON ?= python3
BIN := .venv/bin

.PHONY: api-reference demo test wheel-demo

demo: .venv/installed
	$(BIN)/evelab demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

api-reference: .venv/installed
	$(BIN)/python docs/api_reference.py

# The built wheel, without extras, in a clean environment outside the checkout.
wheel-demo: .venv/installed
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$scratch" . && cd "$$scratch" && \
	$(PYTHON) -m venv clean && clean/bin/pip install --quiet --no-compile evelab-*.whl && \
	clean/bin/evelab demo --json > demo.json && grep -q '"verdict": "leaks"' demo.json && \
	clean/bin/evelab cipher train --bits 8 --eve-resets 0

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[torch,cluster]' --group dev
	touch $@
