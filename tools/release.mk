.PHONY: samples

# Stores a sample of every format under the present version. Every later commit must open them.
samples: export PYTHONPATH := $(CURDIR):$(CURDIR)/tests
samples: VERSION = $$($(BIN)/python -c 'import lossext; print(lossext.__version__)')
samples: build $(VENV)/group-test
	set -e; for test in compatibility boosters stored_models; do \
		$(BIN)/python tests/compatibility/test_$$test.py $(VERSION); \
	done
	$(BIN)/torchrun --standalone --nproc-per-node 2 tests/compatibility/test_torch_checkpoints.py $(VERSION)
