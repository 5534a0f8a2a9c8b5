.PHONY: wheels
PYTHON_VERSIONS ?= 3.11 3.12 3.13 3.14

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
