"""Fail if a headline takes 5% more instructions in the checkout than in an earlier commit."""

import argparse
import sys

import history
import measure
from benchmarks.headlines import HEADLINES

LIMIT = 0.05
NAMES = {f"instructions.track_{key}": headline for key, headline in HEADLINES.items()}


def comparable(before: dict[str, str], now: dict[str, str]) -> set[str]:
    """The benchmarks whose counts can be compared between these two sets of tools."""
    if any(before[tool] != now[tool] for tool in ("compiler", "isa")):
        return set()
    return {name for name, headline in NAMES.items() if before == now or not headline.small}


def judge(before: dict[str, float], now: dict[str, float], judged: set[str]) -> list[str]:
    """Print a row for each headline, and return the titles of those that fail."""
    failed = []
    print(f"{'Instructions':32}{'before':>13}{'now':>13}{'change':>9}")
    for name, headline in NAMES.items():
        old, new = before.get(name), now.get(name)
        change = new / old - 1 if old and new else None
        if not new or (change and change >= LIMIT and name in judged):
            failed.append(headline.title)
            note = "FAILED"
        else:
            note = "new" if not old else "" if name in judged else "not judged"
        cells = [f"{round(each * headline.unit):,}" if each else "-" for each in (old, new)]
        shown = "-" if change is None else f"{change:+.2%}"
        print(f"{headline.title:32}{cells[0]:>13}{cells[1]:>13}{shown:>9}  {note}".rstrip())
    return failed


def counts_of(commit: str, tools: dict[str, str]) -> dict[str, float]:
    """With these tools: stored counts if the same sources have any, or else new ones."""
    for record in reversed(history.records()):
        if record.tools == tools and (
            record.commit == commit or measure.same_product(record.commit, commit)
        ):
            return record.values
    return measure.run(measure.built(measure.resolve(commit)), measure.COUNTS)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("base", nargs="?", help="by default, the newest commit of the history")
    choice.add_argument("--stored", action="store_true", help="never build the earlier commit")
    arguments = parser.parse_args()

    tools, newest = measure.tools(), history.records()[-1]
    commit = measure.resolve(arguments.base) if arguments.base else newest.commit
    print(f"Comparing the checkout with {commit[:8]}.", flush=True)
    if arguments.stored:
        before, judged = newest.values, comparable(newest.tools, tools)
        for tool, stored in newest.tools.items():
            if stored != tools[tool]:
                print(f"The counts were stored with {tool} {stored}, and this is {tools[tool]}.")
    else:
        before, judged = counts_of(commit, tools), set(NAMES)
    if not before:
        sys.exit(f"Nothing of {commit[:8]} could be measured.")
    if failed := judge(before, measure.run(measure.CHECKOUT, measure.COUNTS)[0], judged):
        sys.exit(f"Broken, or at least {LIMIT:.0%} more instructions: {'; '.join(failed)}.")
    print(f"Of the {len(judged)} headlines that were judged, none rose by {LIMIT:.0%}.")
    if len(judged) < len(NAMES):
        print("`make regressions` judges them all, and `make history` stores counts afresh.")


if __name__ == "__main__":
    main()
