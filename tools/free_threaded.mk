.PHONY: test-free-threaded
FREE := $(FOR)/$(HOST)/3.14t
# gensim, which the recipes and the manual need, has no build for it.
FREE_TESTS ?= $(WHEEL_TESTS) tests/boosting tests/drop_in tests/models --ignore tests/models/test_recipes.py

# On the wheel for Python without the GIL. PYTHON_GIL keeps other packages from turning it on.
test-free-threaded: $(FREE)/wheel $(FREE)/group-free-threaded
	PYTHON_GIL=0 PYTHONSAFEPATH=1 $(FREE)/python -m pytest -q -n auto $(FREE_TESTS) $(ARGS)

$(FREE)/group-free-threaded: pyproject.toml | $(FREE)/python
	$(FREE)/python -m pip install -q --only-binary safetensors,tokenizers --group free-threaded
	touch $@
