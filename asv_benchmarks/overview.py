"""The dashboard's first page: what changed between releases, and a small graph of each result."""

from dataclasses import dataclass
from html import escape
from itertools import groupby, pairwise
from statistics import geometric_mean
from string import Template
from typing import Any

from history import HERE, Record

NOTABLE = 0.05
WIDTH, HEIGHT, MARGIN = 250, 84, 14  # of a graph, in pixels


@dataclass
class Commit:
    record: Record
    position: int  # among all the commits of the branch
    day: str
    release: str | None

    @property
    def label(self) -> str:
        return self.release or self.record.commit[:7]


def changes(before: Commit, after: Commit) -> dict[str, float]:
    """The relative change of each count that both have, if the same tools made them."""
    if before.record.tools != after.record.tools:
        return {}
    old, new = before.record.values, after.record.values
    shared = [name for name in new if name in old and name.startswith("instructions.")]
    return {name: new[name] / old[name] - 1 for name in shared}


def percent(change: float) -> str:
    kind = "more" if change >= NOTABLE else "fewer" if change <= -NOTABLE else "same"
    return f'<b class="{kind}">{round(100 * change):+}%</b>'.replace("+0%", "0%")


@dataclass
class Overview:
    commits: list[Commit]
    benchmarks: dict[str, Any]

    def html(self) -> str:
        newest = self.commits[-1]
        milestones = [each for each in self.commits if each.release or each is newest]
        steps = [self.step(*pair) for pair in pairwise(self.commits)]
        tools = ", ".join(f"{tool} {version}" for tool, version in newest.record.tools.items())
        return Template((HERE / "overview.html").read_text("utf-8")).substitute(
            count=len(self.commits),
            story="\n".join(reversed([self.story(*pair) for pair in pairwise(milestones)])),
            cards="\n".join(self.card(name, milestones) for name in newest.record.values),
            steps="\n".join(reversed(steps)),
            tools=escape(tools),
        )

    def listed(self, changed: dict[str, float]) -> str:
        """The notable changes, from the largest fall to the largest rise."""
        text = ", ".join(
            f"{escape(self.benchmarks[name]['pretty_name'])}&nbsp;{percent(change)}"
            for name, change in sorted(changed.items(), key=lambda item: item[1])
            if abs(change) >= NOTABLE and name in self.benchmarks
        )
        return text and f"{text}."

    def added(self, before: Commit, after: Commit) -> str:
        earlier = self.commits[: self.commits.index(before) + 1]
        known = {name for commit in earlier for name in commit.record.values}
        new = ", ".join(
            escape(self.benchmarks[name]["pretty_name"])
            for name in after.record.values
            if name not in known and name in self.benchmarks
        )
        return new and f"<i>New: {new}.</i>"

    def story(self, before: Commit, after: Commit) -> str:
        span = f"From {before.release} to {after.release or 'the newest counts'}"
        if not (changed := changes(before, after)):
            return f"<p><b>{escape(span)}</b>, the tools changed, so counts cannot be compared.</p>"
        mean = geometric_mean(1 + change for change in changed.values()) - 1
        return (
            f"<p><b>{escape(span)}</b>, the instructions of {len(changed)} headlines changed by "
            f"{percent(mean)} in the geometric mean. {self.listed(changed)} "
            f"{self.added(before, after)}</p>"
        )

    def step(self, before: Commit, after: Commit) -> str:
        last = f"{escape(after.label)}, {after.day}"
        moved = f"{self.listed(changes(before, after))} {self.added(before, after)}"
        return (
            f"<tr><td>{after.position - before.position}</td><td>{last}</td><td>{moved}</td></tr>"
        )

    def card(self, name: str, milestones: list[Commit]) -> str:
        benchmark, newest = self.benchmarks[name], self.commits[-1]
        since = [
            f"{percent(changed[name])} since {escape(each.label)}"
            for each in milestones[:-1]
            if name in (changed := changes(each, newest))
        ]
        return (
            f'<a href="asv/index.html#{name}"><h3>{escape(benchmark["pretty_name"])}</h3>'
            f"{newest.record.values[name]:.3g} {escape(benchmark['unit'])}"
            f"{self.graph(name)}{', '.join(since[-2:])}</a>"
        )

    def graph(self, name: str) -> str:
        """Commits are evenly spaced, and the axis starts at 0. Other tools break the line."""
        highest = max(each.record.values.get(name, 0) for each in self.commits)
        spacing, floor = (WIDTH - 2 * MARGIN) / max(len(self.commits) - 1, 1), HEIGHT - MARGIN
        shapes, points = [f'<path d="M0 {floor}H{WIDTH}"/>'], []
        for index, commit in enumerate(self.commits):
            x = round(MARGIN + index * spacing, 1)
            if commit.release:
                shapes.append(f'<path d="M{x} 0V{floor}"/>')
                shapes.append(f'<text x="{x}" y="{HEIGHT - 2}">{escape(commit.release)}</text>')
            if value := commit.record.values.get(name):
                y = round(floor - (floor - 5) * value / highest, 1)
                points.append((commit.record.tools, f"{x},{y}"))
                tip = f"<title>{value:.4g} at {escape(commit.label)}</title>"
                shapes.append(f'<circle cx="{x}" cy="{y}" r="2.5">{tip}</circle>')
        for _, line in groupby(points, key=lambda point: point[0]):
            shapes.append(f'<polyline points="{" ".join(point for _, point in line)}"/>')
        return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}">{"".join(shapes)}</svg>'
