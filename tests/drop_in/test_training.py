"""Whole training runs: beside torch's, in several processes, and in DataLoader workers."""

import os
import re
import runpy
import subprocess
import sys
import zlib
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lossext
import lossext.torch

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
BOTH = (lossext.torch.nn, lossext.torch.optim), (torch.nn, torch.optim)
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def test_a_segmentation_network_reaches_torchs_quality(rng):
    scenes = runpy.run_path(str(EXAMPLES / "segmentation.py"))["make_scenes"]
    (images, labels), held_out = (
        (torch.tensor(x)[:, None], torch.tensor(t).long())
        for x, t in (scenes(rng, False, 500), scenes(rng, True, 50))
    )
    counts, qualities = labels.ravel().bincount()[:11].float(), []
    for nn, optim in BOTH:
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 32, 9, padding=4), nn.ReLU(), nn.Conv2d(32, 11, 5, padding=2)
        model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        loss = nn.CrossEntropyLoss(counts.mean() / counts, ignore_index=255)
        optimizer = optim.SGD(model.parameters(), 0.05, momentum=0.9)
        for batch in torch.randint(500, (300, 8)):
            optimizer.zero_grad()
            loss(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        right = model(held_out[0]).argmax(1) == held_out[1]
        qualities.append(right[held_out[1] < 10].float().mean())
    assert min(qualities) > 0.7
    assert abs(qualities[0] - qualities[1]) < 0.02


def test_a_bag_of_words_classifier_reaches_torchs_quality():
    """Which of six topics of Python's documentation a run of 20 words comes from."""
    bags, labels = [], []
    names = "debugger", "formatstrings", "string-methods", "typesmapping", "try", "assignment"
    for label, name in enumerate(names):
        words = [zlib.crc32(w.encode()) % 5000 for w in re.findall("[a-z]+", topics[name].lower())]
        bags.append(torch.tensor(words).unfold(0, 20, 20))
        labels += [label] * len(bags[-1])
    torch.manual_seed(0)
    bags, labels, order = torch.cat(bags), torch.tensor(labels), torch.randperm(len(labels))
    held_out, training, qualities = order[:100], order[100:], []
    for nn, optim in BOTH:
        torch.manual_seed(0)
        model = nn.Sequential(nn.EmbeddingBag(5000, 16, sparse=True), nn.Linear(16, len(names)))
        nn.init.zeros_(model[0].weight)
        optimizer, loss = optim.Adagrad(model.parameters(), 0.2), nn.CrossEntropyLoss()
        for batch in training.repeat(5).split(32):
            optimizer.zero_grad()
            loss(model(bags[batch]), labels[batch]).backward()
            optimizer.step()
        qualities.append((model(bags[held_out]).argmax(1) == labels[held_out]).float().mean())
    assert min(qualities) > 0.8
    assert abs(qualities[0] - qualities[1]) < 0.02


RANK = """
import runpy, sys, torch, torch.distributed as dist
example, folder, rank, ranks = sys.argv[1:]
store = f"file://{folder}/store{ranks}"
dist.init_process_group("gloo", store, rank=int(rank), world_size=int(ranks))
torch.set_default_dtype(torch.float64)
torch.save(runpy.run_path(example)["train"](20).state_dict(), f"{folder}/{rank}of{ranks}")
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_processes_match_one_on_the_joined_batch(tmp_path):
    command = sys.executable, "-c", RANK, EXAMPLES / "distributed.py", tmp_path
    places, environment = ("01", "02", "12"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    processes = [subprocess.Popen([*command, *place], env=environment) for place in places]
    try:
        assert [process.wait(120) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    alone, *ranks = (torch.load(tmp_path / "of".join(place)) for place in places)
    assert_close(ranks, [alone, alone], rtol=1e-6, atol=1e-6)


def mean_square(batch):
    # NumPy makes the data, since torch's own threaded operators can hang in a forked worker.
    x, t = map(torch.from_numpy, (np.arange(1e6) + batch[0], np.zeros(10**6)))
    torch.set_num_threads(2)
    return lossext.torch.functional.mse_loss(x, t)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:This DataLoader will")
def test_forked_dataloader_workers():
    before, expected = torch.get_num_threads(), [mean_square([k]) for k in range(3)]
    how = {"num_workers": 2, "timeout": 60, "multiprocessing_context": "fork"}
    assert list(torch.utils.data.DataLoader(range(3), collate_fn=mean_square, **how)) == expected
    torch.set_num_threads(before)


@pytest.mark.skipif(not lossext.runtime_info()["openmp"], reason="built without OpenMP")
def test_the_threads_follow_torch():
    before, x = torch.get_num_threads(), torch.ones(2)
    for count in (3, 1, before):
        torch.set_num_threads(count)
        lossext.torch.functional.mse_loss(x, x)
        assert lossext.get_num_threads() == count
