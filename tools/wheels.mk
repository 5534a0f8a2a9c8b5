.PHONY: wheels test-source-installs
PLATFORMS ?= $(HOST) $(if $(filter linux-64,$(HOST)),linux-aarch64 win-64)
PYTHON_VERSIONS ?= 3.11 3.12 3.13 3.14 3.14t
SDIST := build/sdist-made
PACKAGED := $(shell git ls-files lossext licenses) setup.py pyproject.toml MANIFEST.in README.md

# The sdist, and from it a wheel for each platform and Python, into dist/.
wheels: $(foreach each,$(PLATFORMS),$(PYTHON_VERSIONS:%=$(FOR)/$(each)/%/wheel))

$(SDIST): $(PACKAGED) | $(VENV)/group-wheels
	rm -rf dist
	$(BIN)/pyproject-build -q --sdist
	mkdir -p $(@D) && touch $@

# The stem is a platform and a version, such as win-64/3.11.
.SECONDEXPANSION:
.PRECIOUS: $(FOR)/%/wheel
$(FOR)/%/wheel: $(SDIST) | $(FOR)/%/python $(FOR)/$(HOST)/$$(*F)/python $(FOR)/$$(*D)/compiler
	tools/make_wheel.sh $(*D) $(*F)
	touch $@

# As a user would, in an empty environment: from the sdist, and from the last commit's URL.
test-source-installs: $(SDIST)
	set -e; for source in dist/*.tar.gz git+file://$(CURDIR)@$$(git rev-parse HEAD); do \
		$(PYTHON) -m venv --clear build/from-source; \
		LOSSEXT_BUILD_ISAS=native build/from-source/bin/pip install -q --no-cache-dir $$source; \
		build/from-source/bin/python tests/check_installed.py --native; \
	done
