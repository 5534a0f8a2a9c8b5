# Every target sets up what it needs in .venv, and rebuilds only what has changed.
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
export PATH := $(BIN):$(PATH)
PYTHON ?= python3
ASV := cd asv_benchmarks && $(BIN)/asv
PYTHON_VERSIONS ?= 3.11 3.12 3.13 3.14
# For asv: the name that results are kept under, the commits, and the two to compare.
MACHINE ?= $(shell uname -n)
COMMITS ?= main~10..main
BASE ?= main
BRANCH ?= HEAD
OTHER_ISAS := import lossext; print(*lossext.runtime_info()["available_isas"][:-1])
KERNEL_TESTS ?= tests/losses tests/embeddings tests/sampled tests/runtime/test_elementary.py \
	--ignore tests/losses/test_properties.py
BOOSTERS := build/boosters/bin
# For the sanitizers. Python keeps memory until it exits, so leaks have a test of their own.
SANITIZED := $(or $(ISA),native)
ASAN := detect_leaks=0:allocator_may_return_null=1

.PHONY: build demo test test-isas test-torch test-boosters test-arm lint sanitize docs wheels
.PHONY: bench bench-threads bench-sharded bench-exported bench-quick machine dashboard regressions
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

# The core of the suite on aarch64, emulated. It needs micromamba, and Debian's qemu-user,
# gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
ARM := $(CURDIR)/build/arm
ARM_TESTS ?= tests/runtime/test_elementary.py tests/losses/test_ctc.py \
	tests/losses/test_values_and_derivatives.py::test_derivatives_match_torch \
	tests/losses/test_tails.py::test_pointwise_tails_keep_their_digits \
	tests/losses/test_arrays.py::test_half_types_are_computed_in_float32 \
	tests/losses/test_segmentation.py::test_resizing_is_torchs_interpolate \
	tests/embeddings/test_half_precision.py tests/embeddings/test_tables.py \
	tests/sampled/test_sampling.py tests/sampled/test_step.py

test-arm: $(VENV)/group-build $(ARM)/ready
	CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=.so \
		CPPFLAGS=-I$(ARM)/env/include/python3.11 LOSSEXT_BUILD_ISAS=baseline LOSSEXT_FOR_TESTS=1 \
		$(BIN)/python setup.py -q build --build-base $(ARM) --build-lib $(ARM)/lib
	$(ARM)/python -m pytest -q -n auto $(ARM_TESTS) $(ARGS)

# $(ARM)/python is a script that stands for the emulated Python, also when a test starts another.
$(ARM)/ready: $(VENV)/ready
	micromamba create -q -y -p $(ARM)/env --platform linux-aarch64 --no-pyc -c conda-forge python=3.11
	printf '#!/bin/sh\nexport %s\nexec %s "$$@"\n' \
		"PYTHONHOME=$(ARM)/env PYTHONPATH=$(ARM)/lib PYTHONSAFEPATH=1" \
		"qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 $(ARM)/python $(ARM)/env/bin/python" \
		> $(ARM)/python
	chmod +x $(ARM)/python
	$(BIN)/python -m pip --python $(ARM)/python install -q --no-compile --no-warn-script-location \
		--group arm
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

# The sdist, and from it a wheel for each Python, tried in an empty environment. conda-forge's
# compiler builds against glibc 2.28. It needs micromamba.
ARCH := $(shell uname -m)
TOOLCHAIN := $(CURDIR)/build/toolchain
TOOLCHAIN_CC := $(TOOLCHAIN)/bin/$(ARCH)-conda-linux-gnu-gcc
CONDA_ARCH := $(subst x86_64,64,$(ARCH))

wheels: $(VENV)/group-wheels $(TOOLCHAIN_CC)
	rm -rf dist build/wheels
	$(BIN)/pyproject-build -q --sdist
	set -e; for version in $(PYTHON_VERSIONS); do \
		micromamba create -q -y -p build/wheels/env -c conda-forge python=$$version pip; \
		CC=$(TOOLCHAIN_CC) LDSHARED="$(TOOLCHAIN_CC) -shared" CFLAGS=-O3 \
			build/wheels/env/bin/pip wheel -q --no-deps --no-cache-dir -w build/wheels dist/*.tar.gz; \
		LD_LIBRARY_PATH=$(TOOLCHAIN)/lib auditwheel repair --strip --plat manylinux_2_28_$(ARCH) \
			-w dist build/wheels/*.whl; \
		build/wheels/env/bin/pip install -q numpy; \
		build/wheels/env/bin/pip install -q --no-index -f dist --only-binary lossext lossext; \
		build/wheels/env/bin/python tests/check_installed.py; \
		rm -rf build/wheels; \
	done

$(TOOLCHAIN_CC):
	micromamba create -q -y -p $(TOOLCHAIN) -c conda-forge \
		"gcc_impl_linux-$(CONDA_ARCH)=12" "sysroot_linux-$(CONDA_ARCH)=2.28"

bench: build $(VENV)/group-peers
	$(BIN)/python asv_benchmarks/compare.py $(ARGS)

bench-threads: build $(VENV)/group-asv
	$(BIN)/python asv_benchmarks/scaling.py $(ARGS)

# TorchRec asks for the CUDA build of FBGEMM, so its other requirements come from the group.
bench-sharded: build $(VENV)/group-peers
	$(BIN)/python -m pip install -q --no-deps torchrec==1.9.2
	$(BIN)/python asv_benchmarks/sharded.py $(ARGS)

bench-exported: build $(VENV)/group-peers
	$(BIN)/python asv_benchmarks/exported.py $(ARGS)

# Given a name, asv leaves out the hardware; so it describes the machine first, and then names it.
machine: $(VENV)/group-asv
	$(ASV) machine --yes > /dev/null
	$(ASV) machine --yes --machine $(MACHINE) > /dev/null

bench-quick: build machine
	$(ASV) run -m $(MACHINE) --python=same --quick --show-stderr \
		--bench 'Headlines|import|Relative|InstructionSets|Methods.*, 1\)|Losses.*64 elements'

dashboard: machine
	$(ASV) run -m $(MACHINE) --skip-existing --show-stderr $(ARGS) $(COMMITS)
	$(ASV) publish
	$(BIN)/python asv_benchmarks/bundle_scripts.py

regressions: machine
	$(ASV) continuous -m $(MACHINE) --bench Headlines --factor 1.25 --interleave-rounds \
		--attribute rounds=4 $(ARGS) $(BASE) $(BRANCH)

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	pwd > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/lossext.pth"
	touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/ready
	$(BIN)/python -m pip install -q --group $*
	touch $@
