PYTHON ?= python3
BIN := .venv/bin
OLDEST := import tomllib; \
	project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print("\n".join(project["dependencies"]).replace(">=", "=="))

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

# The built wheel in a clean environment outside the checkout, on the oldest dependencies that it allows.
# It has no extra until the last step.
wheel-demo: .venv/installed
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir "$$scratch" . && \
	$(BIN)/python -c '$(OLDEST)' > "$$scratch/oldest.txt" && cd "$$scratch" && \
	$(PYTHON) -m venv clean && clean/bin/pip install --quiet --no-compile --constraint oldest.txt evelab-*.whl && \
	clean/bin/evelab demo --json > demo.json && grep -q '"verdict": "leaks"' demo.json && \
	clean/bin/evelab simulate few.h5 --profiling 300 --attack 0 --jitter 10 && clean/bin/evelab plot few.h5 && \
	clean/bin/evelab cipher train --bits 8 --eve-resets 0 && \
	clean/bin/pip install --quiet --no-compile --constraint oldest.txt "$$(echo evelab-*.whl)[firmware]" && \
	clean/bin/evelab firmware example --call 'and_kept_apart(out[8], key[8]*2, random[8])' --fail-on-leak

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[torch,cluster,firmware]' --group dev
	touch $@
