"""Measure exported Tables in onnxruntime, beside the same model made of `torch.nn.Embedding`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from benchmarks.measures import ratio

from lossext.torch import nn

NAMES, SHAPE, BATCH, TARGET = [f"feature{k}" for k in range(8)], (100_000, 32), 512, 0.8


class Embeddings(torch.nn.ModuleDict):
    def forward(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.cat([table(features[name]) for name, table in self.items()], 1)


def served(model: torch.nn.Module, ids: np.ndarray, path: Path) -> Callable[[], np.ndarray]:
    features = dict(zip(NAMES, torch.tensor(ids), strict=True))
    arguments = {"features": features}
    torch.onnx.export(model.eval(), (), path, kwargs=arguments, input_names=NAMES, verbose=False)
    options = onnxruntime.SessionOptions()
    # One session's idle threads would take the cores from the other's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session, feed = onnxruntime.InferenceSession(path, options), dict(zip(NAMES, ids, strict=True))
    return lambda: session.run(None, feed)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    tables = nn.Tables(dict.fromkeys(NAMES, SHAPE))
    twin = Embeddings({k: torch.nn.Embedding.from_pretrained(v) for k, v in tables.weights.items()})
    ids = np.random.default_rng(0).integers(0, SHAPE[0], (len(NAMES), BATCH))
    with TemporaryDirectory() as folder:
        ours = served(tables, ids, Path(folder, "ours.onnx"))
        theirs = served(twin, ids, Path(folder, "theirs.onnx"))
        assert np.array_equal(ours(), theirs()), "the peer computes something else"
        seconds, speed = ratio(ours, theirs, rounds)
    print(f"{len(NAMES)} features of one id, batch {BATCH}: {1e6 * seconds:.0f} µs")
    print(f"times as fast as torch.nn.Embedding: {speed:.2f} (target {TARGET})")


if __name__ == "__main__":
    main()
