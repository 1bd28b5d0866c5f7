# Each target sets up what it needs, inside this directory.
PYTHON ?= python3
BIN := .venv/bin
# Wheels only, so that nothing is compiled. PySpark has no wheel, and is pure Python.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile --only-binary :all: --no-binary pyspark
# Modules are compiled at first use. Without a cache, each process that the tests start would do it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo clients test test-quick lint bench docs constraints

demo: .venv/with-plot
	$(BIN)/bayesql run examples/flights --db flights.duckdb
	$(BIN)/bayesql plot intervals delay_by_carrier --db flights.duckdb --output flights.png \
		--title "Mean arrival delay by carrier, with 95% intervals" --xlabel "minutes late" --reference 0

clients: .venv-duckdb15/ready .venv-dbt/ready tests/clients/node/node_modules

# In file order, so that the slow Spark tests start first.
test: .venv/group-test clients
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-quick: .venv/group-test
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

lint: .venv/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/mypy

bench: .venv/group-bench
	$(BIN)/python -m benchmarks $(CASES)

docs: .venv/with-plot
	$(BIN)/bayesql functions --markdown > docs/reference.md
	$(BIN)/bayesql functions --stubs > stubs.tmp && mv stubs.tmp bayesql/__init__.pyi

# Pins the latest release of every library.
constraints:
	$(PYTHON) -m venv --clear .venv-latest
	.venv-latest/bin/python $(INSTALL) --editable '.[plot,spark]' --group lint --group bench
	.venv-latest/bin/python -m pip list --format freeze --exclude bayesql --exclude pip > constraints.txt
	$(PYTHON) -m venv --clear .venv-latest
	.venv-latest/bin/python $(INSTALL) --editable . --group dbt
	.venv-latest/bin/python -m pip list --format freeze --exclude bayesql --exclude pip > tests/clients/dbt-constraints.txt
	rm -r .venv-latest

.PRECIOUS: %/bin/python
%/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "bayesql needs Python 3.15 or later: make PYTHON=python3.15 ...")'
	$(PYTHON) -m venv $*

.venv/with-plot: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[plot]'
	touch $@

.venv/group-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[plot,spark]' --group $*
	touch $@

# BI drivers embed DuckDB 1.x, so the stored functions are tested in its shell too.
.venv-duckdb15/ready: pyproject.toml | .venv-duckdb15/bin/python
	.venv-duckdb15/bin/python $(INSTALL) --group duckdb15
	touch $@

# dbt 1.11 pins a release of mashumaro that cannot be imported on Python 3.15.
.venv-dbt/ready: pyproject.toml tests/clients/dbt-constraints.txt | .venv-dbt/bin/python
	.venv-dbt/bin/python $(INSTALL) --constraint tests/clients/dbt-constraints.txt --editable . --group dbt
	.venv-dbt/bin/python $(INSTALL) --no-deps mashumaro==3.23
	touch $@

# Without npm, the test of the Node client skips.
tests/clients/node/node_modules: tests/clients/node/package.json
	-npm install --prefix tests/clients/node --no-package-lock --no-audit --no-fund --ignore-scripts
