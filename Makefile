PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= .venv-oldest
ON_CPU := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
# Compiling only the modules that are used saves a minute, so long as the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint docs test test-install test-oldest test-gpu bench bench-gpu

demo: .venv/installed
	$(BIN)/recsys-emb fit data/ratings.csv --items data/items.csv -o demo.model
	$(BIN)/recsys-emb recommend demo.model 1 2 -k 5

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

test: lint
	$(ON_CPU) $(BIN)/pytest --numprocesses 2 --dist worksteal

# Every dependency at the lower bound that pyproject.toml gives it. Old ones call what newer ones have deprecated.
test-oldest:
	test -x $(OLDEST)/bin/python || $(PYTHON) -m venv $(OLDEST)
	grep -oE '"[A-Za-z0-9-]+>=[0-9.]+' pyproject.toml | grep -v setuptools | sed 's/"//; s/>=/==/' > $(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install --quiet --no-compile --constraint $(OLDEST)/constraints.txt --editable '.[dev]'
	$(ON_CPU) $(OLDEST)/bin/python -m pytest --numprocesses 2 --dist worksteal -W ignore::DeprecationWarning

test-install:
	PYTHON=$(PYTHON) tests/install.sh

test-gpu: .venv/installed
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no GPU that this torch can use.')"
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 4 --dist worksteal -k cuda

bench-gpu: .venv/installed
	$(BIN)/python benchmarks/gpu.py

bench: .venv/installed
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python benchmarks/quality.py
	$(BIN)/python benchmarks/shops.py
	$(BIN)/python benchmarks/sequences.py
	$(BIN)/python benchmarks/vectors.py
	$(BIN)/python benchmarks/similarity.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/processes.py
	$(BIN)/python benchmarks/catalogue.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/daily.py
	$(BIN)/python benchmarks/campaigns.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/stars.py
	$(BIN)/python benchmarks/tables.py
	$(BIN)/python benchmarks/text.py

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[dev]'
	touch $@
