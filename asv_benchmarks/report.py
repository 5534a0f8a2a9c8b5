"""The comparison's results as a page of the manual, and as a chart."""

import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

# The section, the workload, the column, the figure and its target.
Results = list[tuple[str, str, str, float, float | None]]
_PACKAGES = {
    "eager": "torch",
    "tuned": "torch",
    "jax": "jax",
    "sklearn": "scikit-learn",
    "numpy": "numpy",
    "fbgemm": "fbgemm-gpu-cpu",
    "gensim": "gensim",
    "implicit": "implicit",
}
_HEADLINES = {
    "MSE 2^24": "MSE\n16M elements",
    "BCEWithLogits 2^24": "BCE with logits\n16M elements",
    "NLL 8x21x256x256": "NLL2d\n8x21x256x256",
    "CrossEntropy 8x21x256x256": "cross-entropy\n8x21x256x256",
    "CrossEntropy 512x50257": "cross-entropy\n512x50257",
    "backward Zipf 524288": "sparse backward\n524,288 indices",
    "Adagrad Zipf": "Adagrad step\n4096 bags of 32",
}


def _hardware(info: dict[str, Any]) -> str:
    processor = platform.processor()
    if platform.system() == "Linux":
        fields = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
        processor = f"{fields.get('model name', processor)} (family {fields.get('cpu family')})"
    return f"{processor}, {info['threads']} threads, {info['isa']} kernels"


def _cell(column: str, figure: float, target: float | None) -> str:
    text = f"{figure:.{3 if column in ('lossext', 'peer') else 1 if figure >= 3 else 2}f}"
    if column == "ms":
        text = f"{float(f'{figure:.3g}'):g}"  # three digits, with no exponent
    if target is None:
        return text
    missed = figure > target if column == "limit" else figure < target
    return f"**{text}** ({target:g})" if missed else f"{text} ({target:g})"


def _table(results: Results) -> str:
    rows: dict[str, dict[str, str]] = {}
    for _, workload, column, figure, target in results:
        rows.setdefault(workload, {}).setdefault(column, _cell(column, figure, target))
    columns = list(dict.fromkeys(column for _, _, column, _, _ in results))
    columns.sort(key=lambda column: (column != "ms", column == "scratch, %"))
    lines = [["workload", *columns], ["---", *["---:"] * len(columns)]]
    lines += [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def page(results: Results, info: dict[str, Any], peers: list[str], avx2: bool) -> str:
    packages = dict.fromkeys(_PACKAGES[peer] for peer in peers if peer in _PACKAGES)
    flags = f"--avx2 --peers {' '.join(peers)} " if avx2 else ""
    parts = [
        f"# Speed with {info['isa']}",
        f'Written by `make bench ARGS="{flags}--write docs"` on {_hardware(info)}, beside '
        f"{', '.join(f'{name} {version(name)}' for name in packages)}.",
        "`ms` is our time. A peer's figure is its median time over ours, with the two alternating "
        "in short bursts, so more is better. `limit` is our time over the memory limit's, so less "
        "is better. Targets are in brackets, and a figure that misses its target is bold. "
        "[Performance](performance.md) has the whole method.",
    ]
    for section in dict.fromkeys(result[0] for result in results):
        parts += [f"## {section}", _table([each for each in results if each[0] == section])]
    return "\n\n".join(parts) + "\n"


def chart(results: Results, info: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    found = {(workload, column): figure for _, workload, column, figure, _ in results}
    peers = "eager torch", "tuned torch", "JAX", "tuned FBGEMM"
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes, drawn = figure.subplots(), {}
    for place, workload in enumerate(_HEADLINES):
        present = [peer for peer in peers if (workload, peer) in found]
        for rank, peer in enumerate(present):
            at = place + 0.27 * (rank - (len(present) - 1) / 2)
            drawn[peer] = axes.bar(at, found[workload, peer], 0.25, color=f"C{peers.index(peer)}")
            axes.bar_label(drawn[peer], fmt="%.1f", fontsize=9)
    axes.axhline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_xticks(range(len(_HEADLINES)), list(_HEADLINES.values()), fontsize=9)
    axes.set(ylabel="the peer's time over lossext's", title=_hardware(info))
    axes.margins(y=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(drawn.values(), drawn, ncols=len(drawn), frameon=False, loc="upper center")
    return figure
