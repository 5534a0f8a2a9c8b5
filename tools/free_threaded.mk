.PHONY: test-free-threaded
FREE := $(FOR)/$(HOST)/3.14t
FREE_TESTS ?= $(WHEEL_TESTS) tests/models

# On the wheel for Python without the GIL. PYTHON_GIL keeps other packages from turning it on.
test-free-threaded: $(FREE)/wheel $(FREE)/group-free-threaded
	PYTHON_GIL=0 PYTHONSAFEPATH=1 $(FREE)/python -m pytest -q -n auto $(FREE_TESTS) $(ARGS)

$(FREE)/group-free-threaded: pyproject.toml | $(FREE)/python
	$(FREE)/python -m pip install -q --group free-threaded
	touch $@
