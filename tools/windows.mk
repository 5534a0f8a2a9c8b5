.PHONY: test-windows
WINDOWS := $(FOR)/win-64/3.11
WINDOWS_PIP := $(FOR)/$(HOST)/3.11/python -m pip install -q --upgrade --no-compile \
	--target $(WINDOWS)/env/Lib/site-packages --platform win_amd64 --only-binary :all:
WINDOWS_TESTS ?= $(WHEEL_TESTS) tests/drop_in

# The core of the suite and the drop-in, on the Windows wheel under Wine.
test-windows: $(WINDOWS)/wheel $(WINDOWS)/group-windows
	$(WINDOWS)/python tests/check_installed.py
	PYTHONSAFEPATH=1 $(WINDOWS)/python -m pytest -q -n auto $(WINDOWS_TESTS) $(ARGS)

# Asked for their requirements, pip would answer for Linux, with CUDA.
$(WINDOWS)/group-windows: pyproject.toml | $(WINDOWS)/python $(FOR)/$(HOST)/3.11/python
	$(WINDOWS_PIP) --group windows
	$(WINDOWS_PIP) --no-deps torch==2.13.0 monai accelerate lightning-utilities
	touch $@
