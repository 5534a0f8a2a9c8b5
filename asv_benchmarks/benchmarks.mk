.PHONY: bench bench-threads bench-sharded bench-exported bench-quick machine dashboard regressions
ASV := cd asv_benchmarks && $(BIN)/asv
# For asv: the name that results are kept under, the commits, and the two to compare.
MACHINE ?= $(shell uname -n)
COMMITS ?= main~10..main
BASE ?= main
BRANCH ?= HEAD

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

bench-quick: build machine
	$(ASV) run -m $(MACHINE) --python=same --quick --show-stderr \
		--bench 'Headlines|import|Relative|InstructionSets|Methods.*, 1\)|Losses.*64 elements'

dashboard: machine
	$(ASV) run -m $(MACHINE) --skip-existing --show-stderr $(ARGS) $(COMMITS)
	$(ASV) publish
	$(BIN)/python asv_benchmarks/bundle_scripts.py

regressions: machine
	$(ASV) continuous -m $(MACHINE) --bench Headlines --factor 1.25 --interleave-rounds \
		--attribute rounds=4 $(ARGS) $(BASE) $(BRANCH)
