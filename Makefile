# Every target sets up what it needs in .venv, and rebuilds only what has changed.
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
export PATH := $(BIN):$(PATH)
PYTHON ?= python3
OTHER_ISAS := import lossext; print(*lossext.runtime_info()["available_isas"][:-1])
KERNEL_TESTS ?= tests/losses tests/embeddings tests/sampled tests/runtime/test_elementary.py \
	--ignore tests/losses/test_properties.py
BOOSTERS := build/boosters/bin
# For the sanitizers. Python keeps memory until it exits, so leaks have a test of their own.
SANITIZED := $(or $(ISA),native)
ASAN := detect_leaks=0:allocator_may_return_null=1

.PHONY: build demo test test-isas test-torch test-boosters lint sanitize docs
.PRECIOUS: $(VENV)/group-% build/torch-%/ready

build: $(VENV)/group-build
	LOSSEXT_FOR_TESTS=1 $(BIN)/python setup.py -q build_ext --inplace --build-lib build/inplace

# The demo needs only the kernels that this processor runs.
demo: export LOSSEXT_BUILD_ISAS ?= native
demo: build $(VENV)/group-demo
	$(BIN)/python docs/examples/demo.py build/demo.png

# On the best instruction set that the machine has, or on the one that ISA names.
test: build $(VENV)/group-test
	LOSSEXT_ISA=$(ISA) $(BIN)/python -m pytest -q -n auto $(ARGS)

# The tests that depend on the kernels' arithmetic, on each of the machine's other instruction sets.
test-isas: build $(VENV)/group-test
	set -e; for isa in $$($(BIN)/python -c '$(OTHER_ISAS)'); do \
		LOSSEXT_ISA=$$isa $(BIN)/python -m pytest -q -n auto $(KERNEL_TESTS) $(ARGS); \
	done

# The drop-in's tests on the oldest and the newest torch, from conda-forge. It needs micromamba.
test-torch: test-torch-2.8 test-torch-2.14

test-torch-%: build/torch-%/ready
	LOSSEXT_BUILD_ISAS=native build/torch-$*/bin/pip install -q --no-deps --no-build-isolation .
	PYTHONSAFEPATH=1 build/torch-$*/bin/pytest -q -n auto tests/drop_in $(ARGS)

build/torch-%/ready:
	micromamba create -q -y -p $(@D) -c conda-forge python=3.13 pip "pytorch-cpu=$*.*"
	$(@D)/bin/python -m pip install -q --upgrade pip
	$(@D)/bin/python -m pip install -q --group build --group drop-in
	touch $@

# The boosting tests on the oldest and the newest LightGBM and XGBoost. It needs micromamba.
test-boosters: build/boosters/ready
	LOSSEXT_BUILD_ISAS=native $(BOOSTERS)/pip install -q --no-deps --no-build-isolation .
	set -e; for versions in "lightgbm==4.6.0 xgboost-cpu==2.1.4" "--upgrade lightgbm xgboost-cpu"; do \
		$(BOOSTERS)/pip install -q $$versions; \
		PYTHONSAFEPATH=1 $(BOOSTERS)/pytest -q -n auto tests/boosting $(ARGS) \
			-W "ignore:X does not have valid feature names"; \
	done

build/boosters/ready:
	micromamba create -q -y -p $(CURDIR)/$(@D) -c conda-forge python=3.13 pip pytorch-cpu
	$(BOOSTERS)/python -m pip install -q --upgrade pip
	$(BOOSTERS)/python -m pip install -q --group build --group boosting
	touch $@

lint: $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $$(find lossext tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

# A second build, with AddressSanitizer and UndefinedBehaviorSanitizer. It needs GCC on Linux.
sanitize: $(VENV)/group-build $(VENV)/group-test
	LOSSEXT_FOR_TESTS=1 LOSSEXT_SANITIZE=1 LOSSEXT_BUILD_ISAS=$(SANITIZED) $(BIN)/python setup.py -q build \
		--build-base build/sanitized-$(SANITIZED) --build-lib build/sanitized-$(SANITIZED)/lib
	PYTHONPATH=$(CURDIR)/build/sanitized-$(SANITIZED)/lib PYTHONSAFEPATH=1 ASAN_OPTIONS=$(ASAN) \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(BIN)/pytest -q -n auto --capture=sys $(ARGS)

docs: build $(VENV)/group-docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/manual

include asv_benchmarks/benchmarks.mk tools/platforms.mk $(filter-out %/platforms.mk,$(wildcard tools/*.mk))

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	pwd > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/lossext.pth"
	touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/ready
	$(BIN)/python -m pip install -q --group $*
	touch $@
