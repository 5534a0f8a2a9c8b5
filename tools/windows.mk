.PHONY: test-windows
WINDOWS := $(FOR)/win-64/3.11
WINDOWS_PIP := $(FOR)/$(HOST)/3.11/python -m pip install -q --upgrade --no-compile \
	--target $(WINDOWS)/env/Lib/site-packages --platform win_amd64 --only-binary :all:
# Inductor needs Microsoft's C++ compiler.
WINDOWS_TESTS ?= $(WHEEL_TESTS) tests/drop_in \
	--deselect tests/drop_in/test_autograd.py::test_a_model_compiles_with_inductor_and_changing_sizes

# The core of the suite and the drop-in, on the Windows wheel under Wine.
test-windows: $(WINDOWS)/wheel $(WINDOWS)/group-windows $(WINDOWS)/env/bcryptprimitives.dll
	$(WINDOWS)/python tests/check_installed.py
	PYTHONSAFEPATH=1 $(WINDOWS)/python -m pytest -q -n auto $(WINDOWS_TESTS) $(ARGS)

# Asked for their requirements, pip would answer for Linux, with CUDA.
$(WINDOWS)/group-windows: pyproject.toml | $(WINDOWS)/python $(FOR)/$(HOST)/3.11/python
	$(WINDOWS_PIP) --group windows
	$(WINDOWS_PIP) --no-deps torch==2.13.0 monai accelerate
	touch $@

# Libraries in Rust, such as safetensors, take random bytes from this DLL, which Wine 8 lacks.
$(WINDOWS)/env/bcryptprimitives.dll: | $(WINDOWS)/python $(FOR)/win-64/compiler
	echo 'EXPORTS ProcessPrng=advapi32.SystemFunction036' > $(WINDOWS)/random.def
	$(FOR)/win-64/compiler/bin/x86_64-w64-mingw32-gcc -shared -o $@ $(WINDOWS)/random.def
