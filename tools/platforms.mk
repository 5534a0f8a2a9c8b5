# What the targets for other platforms share: compilers and Pythons from conda-forge, under its names
# for the platforms. They need micromamba, and Debian or Ubuntu for Wine, QEMU and clang.
export HOST := linux-$(subst x86_64,64,$(shell uname -m))
FOR := build/platforms
APT := $(if $(filter 0,$(shell id -u)),,sudo) sh -c \
	'apt-get update -qq && apt-get install -qq --no-install-recommends "$$@"' apt
CORE_TESTS ?= tests/losses tests/embeddings tests/sampled tests/runtime \
	tests/compatibility/test_compatibility.py tests/compatibility/test_stored_tables.py
# A wheel lacks the module that this one tests.
WHEEL_TESTS = $(CORE_TESTS) --ignore tests/runtime/test_elementary.py

.PRECIOUS: $(FOR)/%/compiler $(foreach each,linux-64 linux-aarch64 win-64,$(FOR)/$(each)/%/python)

$(FOR)/linux-64/%/python:
	tools/make_python.sh linux-64 $*

$(FOR)/linux-aarch64/%/python: | $(FOR)/linux-aarch64/compiler $(if $(filter linux-64,$(HOST)),/usr/bin/qemu-aarch64)
	tools/make_python.sh linux-aarch64 $*

$(FOR)/win-64/%/python: | /usr/bin/wine
	tools/make_python.sh win-64 $*

GCC_linux-64 := gcc_impl_linux-64=12 sysroot_linux-64=2.28
GCC_linux-aarch64 := gcc_impl_linux-aarch64=14 sysroot_linux-aarch64=2.28
GCC_win-64 := gcc_impl_win-64=13

$(FOR)/%/compiler:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge $(GCC_$*)

/usr/bin/qemu-aarch64:
	$(APT) qemu-user

/usr/bin/wine:
	$(APT) wine wine64

.PHONY: lint-workflows
lint-workflows: build/actionlint
	build/actionlint/bin/actionlint
	build/actionlint/bin/shellcheck tools/*.sh .ci/run

build/actionlint:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge actionlint=1.7.12 shellcheck
