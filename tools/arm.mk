.PHONY: test-arm
ARM := $(CURDIR)/$(FOR)/linux-aarch64
ARM_TOOL := $(ARM)/compiler/bin/aarch64-conda-linux-gnu
# QEMU itself fails when a process with threads forks, as a DataLoader does.
ARM_TESTS ?= tests/runtime/test_elementary.py tests/losses/test_ctc.py \
	tests/losses/test_values_and_derivatives.py::test_derivatives_match_torch \
	tests/losses/test_tails.py::test_pointwise_tails_keep_their_digits \
	tests/losses/test_arrays.py::test_half_types_are_computed_in_float32 \
	tests/losses/test_arrays.py::test_every_half_value_converts_both_ways \
	tests/losses/test_arrays.py::test_samples_that_are_tiles_give_what_other_layouts_do \
	tests/losses/test_segmentation.py::test_resizing_is_torchs_interpolate \
	tests/embeddings/test_half_precision.py tests/embeddings/test_tables.py \
	tests/sampled/test_pairs.py::test_sgd_in_float32_follows_float64 \
	tests/sampled/test_losses.py tests/sampled/test_sampling.py tests/sampled/test_step.py \
	-k 'not data_loader'

# On aarch64, emulated, which is too slow for all of the core. Its times would mean nothing, so
# the assembly shows that the hot loops are vector code.
test-arm: $(VENV)/group-build $(FOR)/linux-aarch64/3.11/group-arm
	CC=$(ARM_TOOL)-gcc LDSHARED="$(ARM_TOOL)-gcc -shared" CFLAGS=-DNDEBUG SETUPTOOLS_EXT_SUFFIX=.so \
		CPPFLAGS=-I$(ARM)/3.11/env/include/python3.11 LOSSEXT_FOR_TESTS=1 \
		$(BIN)/python setup.py -q build --build-base $(ARM) --build-lib $(ARM)/lib
	$(BIN)/python tools/check_neon.py $(ARM_TOOL)-objdump $(ARM)/lib/lossext/_kernels
	PYTHONPATH=$(ARM)/lib PYTHONSAFEPATH=1 $(ARM)/3.11/python -m pytest -q -n auto $(ARM_TESTS) $(ARGS)

$(FOR)/linux-aarch64/3.11/group-arm: pyproject.toml $(VENV)/ready | $(FOR)/linux-aarch64/3.11/python
	$(BIN)/python -m pip --python $(ARM)/3.11/python install -q --no-compile \
		--no-warn-script-location --group arm
	touch $@
