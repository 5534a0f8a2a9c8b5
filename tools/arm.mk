.PHONY: test-arm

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
