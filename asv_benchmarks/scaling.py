"""Print a table of how much faster each leading workload runs as threads are added."""

import argparse
import re

from benchmarks.embedding_workloads import EMBEDDINGS
from benchmarks.loss_workloads import CLIFFS, LOSSES
from benchmarks.measures import ratio
from benchmarks.sampled_workloads import SAMPLED, on_threads
from benchmarks.table_workloads import TABLES

import lossext

WORKLOADS = SAMPLED | TABLES | EMBEDDINGS | LOSSES | CLIFFS
_LEADING = (
    "skip-gram",
    "Word2Vec, from the file",
    "BPR, 1,000,000 items",
    "top 10 of 1,000,000",
    "two towers",
    "26 tables, 2048 bags of 1-20",
    "26 tables, 2048 bags of 1",
    "26 tables, 128 bags of 1",
    "one table, RowwiseAdagrad",
    "bag uniform",
    "Adagrad Zipf",
    "Adagrad hot",
    "BCEWithLogits 2^24",
    "custom cauchy 2^24",
    "NLL 8x21x256x256",
    "CrossEntropy 512x50257",
    "resized CrossEntropy 2x150x128x128",
    "CTC 500x32x64, 100 labels",
    "CosineEmbedding 1x4000000",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", help="regular expression for other workloads")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    names = filter(re.compile(args.pattern).search, WORKLOADS) if args.pattern else _LEADING
    counts = [2**k for k in range(1, lossext.get_num_threads().bit_length())]
    print("| workload |", " | ".join(f"{count} threads" for count in counts), "|")
    print("| --- |" + " ---: |" * len(counts))
    for name in names:
        call = WORKLOADS[name].ours(WORKLOADS[name].arrays())
        gains = [ratio(on_threads(n, call), on_threads(1, call), args.rounds)[1] for n in counts]
        print(f"| {name} |", " | ".join(f"{gain:.1f}" for gain in gains), "|", flush=True)


if __name__ == "__main__":
    main()
