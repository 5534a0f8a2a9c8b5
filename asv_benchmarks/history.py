"""The results that the repository keeps, in asv's format: one small file for each commit."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RESULTS, RELEASES = HERE / "results", HERE / "releases.json"
# Valgrind shows a program the same processor on every host with AVX2, so it is asv's "machine".
MACHINE = "cachegrind"


def read(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write(path: Path, content: Any, indent: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=indent) + "\n", "utf-8")


@dataclass
class Record:
    """What was measured of one commit."""

    commit: str
    date: int  # of the commit, in milliseconds
    tools: dict[str, str]  # the versions of whatever else moves the counts
    values: dict[str, float]  # by the name of the benchmark

    @classmethod
    def load(cls, path: Path) -> "Record":
        stored = read(path)
        del stored["params"]["machine"]
        values = {name: value for name, ((value,), _) in stored["results"].items()}
        return cls(stored["commit_hash"], stored["date"], stored["params"], values)

    def save(self) -> None:
        stored = {
            "version": 2,
            "commit_hash": self.commit,
            "date": self.date,
            "params": {"machine": MACHINE, **self.tools},
            "python": self.tools["python"],
            "env_name": MACHINE,
            "requirements": {},
            "result_columns": ["result", "params"],
            "results": {name: [[value], []] for name, value in self.values.items()},
        }
        write(RESULTS / MACHINE / f"{self.commit[:8]}-counts.json", stored)


def records() -> list[Record]:
    """From the oldest commit to the newest."""
    found = map(Record.load, (RESULTS / MACHINE).glob("*-counts.json"))
    return sorted(found, key=lambda record: (record.date, record.commit))
