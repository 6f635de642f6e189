PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/.installed

export PATH := $(BIN):$(PATH)
export DO_NOT_TRACK := 1
export NO_GCE_CHECK := true

.PHONY: setup demo demo-bigquery demo-metadata dev lint test test-versions test-installs test-fast bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bigquery,postgres,snowflake,dev]'
	touch $@

demo: setup
	$(BIN)/gov build --project-dir dbt_project

demo-bigquery: setup
	$(BIN)/python scripts/emulator.py run -- $(BIN)/gov build --project-dir dbt_project --target emulator

demo-metadata: setup
	$(BIN)/python scripts/demo_metadata.py

dev: setup
	mkdir -p .dagster
	test -f .dagster/dagster.yaml || printf 'telemetry:\n  enabled: false\n' > .dagster/dagster.yaml
	DAGSTER_HOME=$(CURDIR)/.dagster $(BIN)/dagster dev --workspace workspace.yaml --host 127.0.0.1

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One worker more than there are cores, since a test also waits for its servers.
test: setup
	$(BIN)/python -m compileall -q gov_assets
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m 'not other_dbt'

test-versions: setup
	$(BIN)/pytest --numprocesses 2 -m other_dbt --dist loadfile
	GOV_TEST_DBT=1.12 $(BIN)/pytest --numprocesses 2 --dist loadfile \
		tests/publishing/test_bad_rows.py tests/publishing/test_postgres_swap.py

test-installs: setup
	$(BIN)/python -m scripts.installs

test-fast: setup
	$(BIN)/pytest -m 'not slow'

bench: setup
	$(BIN)/python -m benchmarks.run
