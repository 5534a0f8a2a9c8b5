.PHONY: bench bench-threads bench-sharded bench-exported bench-quick machine times history \
	dashboard regressions regressions-quick
ASV := cd asv_benchmarks && $(BIN)/asv
# The name that asv keeps times under, the benchmarks that it times, and the commits to measure.
MACHINE ?= $(shell uname -n)
BENCH ?= Headlines|Relative
COMMITS ?= HEAD

bench: build $(VENV)/group-peers
	$(BIN)/python asv_benchmarks/compare.py $(ARGS)

bench-threads: build $(VENV)/group-asv
	$(BIN)/python asv_benchmarks/scaling.py $(ARGS)

# TorchRec asks for the CUDA build of FBGEMM, so its other requirements come from the group.
bench-sharded: build $(VENV)/group-peers
	$(BIN)/python -m pip install -q --no-deps torchrec==1.9.2
	$(BIN)/python asv_benchmarks/sharded.py $(ARGS)

bench-exported: build $(VENV)/group-peers
	$(BIN)/python asv_benchmarks/exported.py $(ARGS)

# Given a name, asv leaves out the hardware; so it describes the machine first, and then names it.
machine: $(VENV)/group-asv
	$(ASV) machine --yes > /dev/null
	$(ASV) machine --yes --machine $(MACHINE) > /dev/null

# One cheap case of each kind of timed benchmark, to show that they work.
bench-quick: build machine
	$(ASV) run -m $(MACHINE) --python=same --quick --show-stderr --launch-method forkserver \
		--bench 'Headlines.*Small|import|(Relative|Threads).*MSE|Sets.*MSE|Methods.*MSE.*, 1\)' \
		--bench '(Losses|Scratch).*MSE 64|simulation'

times: machine
	$(ASV) run -m $(MACHINE) --no-pull --skip-existing --show-stderr --bench '$(BENCH)' $(ARGS) \
		'--no-walk $(COMMITS)'

history: build $(VENV)/group-asv
	$(BIN)/python asv_benchmarks/measure.py $(COMMITS) $(if $(RELEASE),--release $(RELEASE))

dashboard: $(VENV)/group-asv
	$(BIN)/python asv_benchmarks/dashboard.py

regressions: build $(VENV)/group-asv
	$(BIN)/python asv_benchmarks/regressions.py $(BASE)

regressions-quick: build $(VENV)/group-asv
	$(BIN)/python asv_benchmarks/regressions.py --stored
