# Every target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
BIN := .venv/bin
DEV := .[aws,vertex,otel,postgres,test,lint]
CONSTRAINTS := .ci/constraints.txt

.PHONY: demo test lint interop interop-newest chaos bench fuzz upgrade clean

demo: .venv/.installed
	$(BIN)/tallygate demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 3 --ignore tests/interop $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

interop: .venv/.installed-dev
	bash tests/interop/run.sh $(AGENTS)

interop-newest: .venv/.installed-dev
	NEWEST=1 bash tests/interop/run.sh $(AGENTS)

chaos: .venv/.installed-dev
	$(BIN)/python -m tests.load.chaos $(ARGS)

bench: .venv/.installed-dev
	bash bench/run.sh $(ARGS)

fuzz: .venv/.installed-dev
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

upgrade:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '$(DEV)'
	$(BIN)/pip freeze --exclude-editable >$(CONSTRAINTS)

clean:
	rm -rf .venv .cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '$(DEV)'
	touch $@ .venv/.installed
