"""Write the dashboard from the history and from this machine's times. It compiles nothing."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import history
from asv.commands.publish import Publish
from asv.config import Config
from bundle_scripts import PAGES, bundle_scripts
from history import HERE
from measure import CHECKOUT, output
from overview import Commit, Overview

LOCAL = HERE / ".asv/results"


def gather(folder: Path) -> None:
    """Both sets of results, with the descriptions of only those benchmarks that have any."""
    described = {}
    for source in filter(Path.exists, (LOCAL, history.RESULTS)):
        shutil.copytree(source, folder, dirs_exist_ok=True)
        described |= history.read(folder / "benchmarks.json")
    measured = {"version"}
    for path in folder.glob("*/*.json"):
        measured.update(history.read(path).get("results", ()))
    kept = {name: each for name, each in described.items() if name in measured}
    history.write(folder / "benchmarks.json", kept)


def publish(releases: dict[str, str]) -> None:
    settings = Config.load(str(HERE / "asv.conf.json"))
    with TemporaryDirectory() as folder:
        gather(Path(folder))
        settings.repo, settings.results_dir, settings.html_dir = str(CHECKOUT), folder, str(PAGES)
        Publish.run(settings, pull=False)
    # asv labels git's tags, which not every copy of the repository has.
    index = history.read(PAGES / "index.json")
    revisions = {commit: int(revision) for revision, commit in index["revision_to_hash"].items()}
    index["tags"] = {tag: revisions[each] for tag, each in releases.items() if each in revisions}
    history.write(PAGES / "index.json", index)


def main() -> None:
    log = output("git", "log", "--reverse", "--format=%H %cs").splitlines()
    days = dict(line.split(" ", 1) for line in log)
    records = {record.commit: record for record in history.records()}
    if missing := records.keys() - days.keys():
        sys.exit(f"This branch lacks the measured commit {min(missing)}. Is the clone shallow?")
    releases = history.read(history.RELEASES)
    publish(releases)
    if shutil.which("npm"):
        bundle_scripts()
    else:
        print("Without npm, asv's pages take their scripts from the network.")

    labels = {commit: release for release, commit in releases.items()}
    commits = [
        Commit(records[commit], position, day, labels.get(commit))
        for position, (commit, day) in enumerate(days.items())
        if commit in records
    ]
    page = Overview(commits, history.read(history.RESULTS / "benchmarks.json")).html()
    (PAGES.parent / "index.html").write_text(page, "utf-8")
    print(
        "\nThe dashboard is written. Serve it with this command, and open http://127.0.0.1:8000\n"
        f"    python3 -m http.server -b 127.0.0.1 -d {PAGES.parent.relative_to(CHECKOUT)}"
    )


if __name__ == "__main__":
    main()
