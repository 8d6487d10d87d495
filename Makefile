PYTHON ?= python$(shell cat .python-version)
# The release that is tested. Any from 2.11 works.
TORCH ?= torch==2.16.0
BIN := .venv/bin

.PHONY: run test lint format schema

run: .venv/.installed
	$(BIN)/snakemake --cores all

test: .venv/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

format: .venv/.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/snakefmt Snakefile workflow

schema: .venv/.installed
	$(BIN)/python -m vdpcr.config > workflow/schemas/config.schema.json

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile '$(TORCH)' --editable '.[dev]'
	@# Pip would compile on one core. Like pip, go on past libraries' files that do not parse.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@
