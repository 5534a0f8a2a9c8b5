# Every target sets up what it needs in .venv, and rebuilds only what has changed.
VENV := .venv
BIN := $(VENV)/bin
PYTHON ?= python3

.PHONY: build demo test lint bench
.PRECIOUS: $(VENV)/group-%

build: $(VENV)/group-build
	@echo "Building the kernels. The first time takes a few minutes."
	$(BIN)/python setup.py -q build_ext --inplace

demo: build $(VENV)/group-demo
	$(BIN)/python docs/examples/demo.py build/demo.png

test: build $(VENV)/group-test
	$(BIN)/python -m pytest -q $(ARGS)

lint: $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint lossext/_kernels/*.pyx lossext/_kernels/*.pxd
	$(BIN)/mypy

bench: build $(VENV)/group-bench
	$(BIN)/python asv_benchmarks/compare.py $(ARGS)

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	pwd > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/lossext.pth"
	touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/ready
	$(BIN)/python -m pip install -q --group $*
	touch $@
