"""The comparison's results as a page of the manual, and as a chart."""

import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lossext

# The section, the workload, the column, the figure and its target.
Results = list[tuple[str, str, str, float, float | None]]
_PACKAGES = {
    "eager torch": ["torch"],
    "JAX": ["jax"],
    "scikit-learn": ["scikit-learn"],
    "NumPy": ["numpy"],
    "tuned FBGEMM": ["fbgemm-gpu-cpu"],
    "gensim": ["gensim"],
    "implicit": ["implicit"],
    "LightFM": ["lightfm-next"],
    "NGBoost": ["ngboost"],
    "its own objective": ["lightgbm", "xgboost-cpu"],
}
# Tuning slows a peer on some workloads, so a leading row takes whichever setting is faster.
_SETTINGS = {"torch": ("eager torch", "tuned torch"), "FBGEMM": ("FBGEMM", "tuned FBGEMM")}
# Each workload beside its strongest peer. Those with a label are drawn.
_LEADING = [
    ("skip-gram", "gensim", "word vectors, an epoch"),
    ("Word2Vec, from the file", "gensim", "word vectors, from the file"),
    ("Word2Vec with CBOW, from the file", "gensim", None),
    ("BPR, 1,000,000 items", "implicit", "BPR, a million items"),
    ("BPR, 3,700 items", "implicit", "BPR, 3,700 items"),
    ("top 10 of 1,000,000", "implicit", "top 10 of a million"),
    ("two towers", "torch", "two-tower loss"),
    ("26 tables, 2048 bags of 1-20", "FBGEMM", "step of 26 tables"),
    ("26 tables, 128 bags of 1", "FBGEMM", None),
    ("26 tables, 2048 bags of 1-20, through torch", "FBGEMM", None),
    ("one table, Adagrad", "FBGEMM", "Adagrad step of one table"),
    ("step of fastText, 500000x64, Adagrad", "torch", "step of fastText"),
    ("step of a small encoder with a resized head", "torch", "step of a small segmenter"),
    ("step of distilgpt2, 1024 tokens", "torch", "step of distilgpt2"),
    ("resized binary Dice plus BCE 8x1x128x128", "torch", "binary segmentation loss"),
    ("LightGBM fit, squared error", "its own objective", "LightGBM fit"),
    ("resized CrossEntropy 2x150x128x128", "torch", None),
    ("custom cauchy 2^24", "torch", None),
    ("MSE 2^24", "torch", None),
    ("BCEWithLogits 2^24", "torch", None),
    ("NLL 8x21x256x256", "torch", None),
    ("CrossEntropy 512x50257", "torch", None),
    ("CosineEmbedding 65536x256", "torch", None),
    ("drop-in MSE 64 elements", "torch", None),
]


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


def tables(results: Results) -> str:
    """A target stands in brackets, and a figure that misses it is bold."""
    parts = []
    for section in dict.fromkeys(result[0] for result in results):
        parts += [f"## {section}", _table([each for each in results if each[0] == section])]
    return "\n\n".join(parts) + "\n"


def _leading(results: Results) -> list[tuple[str, str, str | None, float]]:
    found = {(workload, column): figure for _, workload, column, figure, _ in results}
    rows = []
    for workload, peer, label in _LEADING:
        columns = [each for each in _SETTINGS.get(peer, (peer,)) if (workload, each) in found]
        if columns:
            figure, column = min((found[workload, each], each) for each in columns)
            rows.append((workload, column, label, figure))
    return rows


def page(results: Results, info: dict[str, Any]) -> str:
    peers = {column for _, _, column, _, _ in results}
    packages = [name for peer, names in _PACKAGES.items() if peer in peers for name in names]
    rows = [
        f"| {workload} | {peer} | {_cell(peer, figure, None)} |"
        for workload, peer, _, figure in _leading(results)
    ]
    parts = [
        "# Speed",
        f"`make bench` measured lossext {lossext.__version__} on {_hardware(info)}, beside "
        f"{', '.join(f'{name} {version(name)}' for name in packages)}.",
        "A figure under a peer's name is its median time over ours, so above 1 lossext is faster. "
        "`ms` is our own time. [Performance](performance.md) has the method and the workloads.",
        "## The rows that matter most",
        "\n".join(["| workload | peer | times as fast |", "| --- | --- | ---: |", *rows]),
        tables([(*result[:4], None) for result in results]),
    ]
    return "\n\n".join(parts)


def chart(results: Results, info: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    drawn = {f"{label}  ({peer})": figure for _, peer, label, figure in _leading(results) if label}
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = ["C0" if ratio >= 1 else "C1" for ratio in drawn.values()]
    axes.bar_label(axes.barh(list(drawn), list(drawn.values()), color=colours), fmt=" %.1f")
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set(xlabel="times as fast as the peer in brackets")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(_hardware(info), fontsize=10)
    return figure
