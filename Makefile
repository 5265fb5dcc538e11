PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
FIGURES := $(if $(RECORD),metrics,.work)

.PHONY: repro test test-quick lint pytest test-gpu install bench scale record ready

repro: $(INSTALLED)  ## run the pipeline; RECORD=1 keeps its lock and metrics in the tracked files
	@$(if $(RECORD),,$(BIN)/python scripts/unrecorded.py) $(BIN)/sdrsic repro

test: lint pytest  ## lint, check types and run the tests

test-quick: $(INSTALLED)  ## run the tests that start no pipeline, browser or real encoder
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-gpu: PYTHON := $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
test-gpu:  ## check a CUDA GPU against the CPU and write gpu.json; installs nothing
	$(PYTHON) -m pytest tests/gpu
	$(PYTHON) -m benchmarks.gpu --out $(FIGURES)/gpu.json $(if $(IMAGES),--images "$(IMAGES)")

install: $(INSTALLED)  ## set up .venv

bench: $(INSTALLED)  ## write speed.json; give UCM=, CORPUS=, RSICD= and NAIP= to time real data, and ROUGE=1 for more
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks.speed --out $(FIGURES)/speed.json \
		$(if $(UCM),--ucm "$(UCM)") $(if $(CORPUS),--corpus "$(CORPUS)") \
		$(if $(RSICD),--rsicd "$(RSICD)") $(if $(NAIP),--naip "$(NAIP)") \
		$(if $(WORKSPACE),--workspace "$(WORKSPACE)") $(if $(ROUGE),,--no-rouge) $(if $(ONLY),--only $(ONLY))
	$(if $(RECORD),$(BIN)/python -m benchmarks.tables)

scale: $(INSTALLED)  ## write scale.json
	$(BIN)/python -m benchmarks.scale --out $(FIGURES)/scale.json
	$(if $(RECORD),$(BIN)/python -m benchmarks.tables)

record: $(INSTALLED)  ## copy the results of WORKSPACE= into metrics/recorded.csv
	$(BIN)/python -m benchmarks.record "$(WORKSPACE)"
	$(BIN)/python -m benchmarks.tables

ready: $(INSTALLED)  ## rebuild the ready model from the folders NAIP=, RSICD=, UCM=, FAIR=, TCD= and OPENGEOS=
	$(BIN)/python -m benchmarks.ready --naip "$(NAIP)" --rsicd "$(RSICD)" --ucm "$(UCM)" --fair "$(FAIR)" \
		--tcd "$(TCD)" --opengeos "$(OPENGEOS)" $(if $(WORKSPACE),--workspace "$(WORKSPACE)")

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) scripts/preflight.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	@touch $@
