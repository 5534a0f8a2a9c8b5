# What Linux can check of the build for Macs.
.PHONY: test-clang check-macos
CLANG_VERSION ?= 22
CLANG := clang-$(CLANG_VERSION)
WITH_CLANG := $(CURDIR)/build/clang
CLANG_BUILD := CC=$(CLANG) LDSHARED="$(CLANG) -shared" LOSSEXT_BUILD_ISAS=$(or $(ISA),native) \
	LOSSEXT_FOR_TESTS=1 $(BIN)/python setup.py -q build --build-base $(WITH_CLANG) --build-lib
MAC := $(FOR)/osx-arm64
ZIG := $(BIN)/python -m ziglang cc -target aarch64-macos.12.0

# The core of the suite, with clang and LLVM's OpenMP. Then the modules that use OpenMP are built
# again as on a Mac, without a link to it.
test-clang: $(VENV)/group-build $(VENV)/group-test | /usr/bin/$(CLANG)
	$(CLANG_BUILD) $(WITH_CLANG)/linked
	PYTHONPATH=$(WITH_CLANG)/linked PYTHONSAFEPATH=1 $(BIN)/pytest -q -n auto $(CORE_TESTS) $(ARGS)
	rm -rf $(WITH_CLANG)/unlinked && cp -a $(WITH_CLANG)/linked $(WITH_CLANG)/unlinked
	find $(WITH_CLANG)/unlinked -path '*/runtime/*.so' -delete
	LOSSEXT_OPENMP=unlinked $(CLANG_BUILD) $(WITH_CLANG)/unlinked
	LOSSEXT_TEST_LIBOMP=/usr/lib/llvm-$(CLANG_VERSION)/lib/libomp.so PYTHONSAFEPATH=1 \
		PYTHONPATH=$(WITH_CLANG)/unlinked $(BIN)/pytest -q tests/runtime/test_unlinked.py \
		-W "ignore:lossext found no OpenMP"

/usr/bin/$(CLANG):
	$(APT) $(CLANG) libomp-$(CLANG_VERSION)-dev

# Compiles and links every module for an Arm Mac. Nothing here can run them.
check-macos: $(VENV)/group-build $(VENV)/group-macos $(MAC)/env
	CC="$(ZIG)" LDSHARED="$(ZIG) -shared -undefined dynamic_lookup" CFLAGS=-DNDEBUG \
		SETUPTOOLS_EXT_SUFFIX=.so \
		CPPFLAGS="-I$(MAC)/env/include/python3.11 -I$(MAC)/env/site/numpy/_core/include" \
		$(BIN)/python setup.py -q build --build-base $(MAC) --build-lib $(MAC)/lib

$(MAC)/env: | $(VENV)/ready
	micromamba create -q -y -p $(CURDIR)/$@ --platform osx-arm64 --no-pyc -c conda-forge python=3.11
	$(BIN)/python -m pip install -q --no-deps --target $@/site --platform macosx_14_0_arm64 numpy
