PYTHON ?= python3
BIN := .venv/bin
# The demo names a release, since pip then takes its CPU build wherever one is on offer. The tests take the newest.
DEMO_TORCH ?= torch==2.13.0

.PHONY: compat demo docs test

demo: .venv/installed
	$(BIN)/photopeak run annpet --minutes 0.5

docs: .venv/installed-dev
	$(BIN)/mkdocs build

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

# The tests, with the oldest and then the newest versions that pyproject.toml allows. Not part of CI.
compat: compat-lowest-direct compat-highest

compat-%: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv/$@
	$(BIN)/uv pip install --quiet --python .venv/$@ --resolution $* --editable '.[dask,gate,onnx,petsird,timm]' 'pytest>=8.3' 'onnxruntime>=1.20'
	.venv/$@/bin/pytest $(TESTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable . $(if $(wildcard .venv/installed*),,'$(DEMO_TORCH)')
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --upgrade torch --editable '.[dev]'
	touch $@ .venv/installed
