"""Saving and loading tables, also when things go wrong."""

import json
import struct
import zlib

import ml_dtypes
import numpy as np
import pytest
from support.helpers import LAYOUTS, assert_same_bits, python, scratch_bytes
from support.tables import OPTIMIZERS, draw, everything, make

import lossext as lx


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tables"


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("mmap", [False, True])
def test_resumes_bit_for_bit(optimizer, mmap, path, rng):
    dtypes = {"user": np.float16, "item": ml_dtypes.bfloat16, "tag": np.float64}
    tables, (features, upstream) = make(optimizer=optimizer, dtype=dtypes), draw(rng)
    tables.step(upstream, features)
    tables.optimizers["flag"].lr = 1 / 3
    tables.save(path)
    written, loaded = path.read_bytes(), lx.Tables.load(path, mmap=mmap)
    for each in (tables, loaded):
        each.step(upstream, features)
    assert_same_bits(everything(loaded), everything(tables))
    assert_same_bits(loaded.lookup(features), tables.lookup(features))
    assert all(table.ctypes.data % 64 == 0 for table in loaded.weights.values())
    assert path.read_bytes() == written
    loaded.save(path)  # over the file that it maps
    assert_same_bits(everything(lx.Tables.load(path)), everything(loaded), everything(tables))


def test_tables_of_any_layout_without_optimizers(path, rng):
    table = rng.random((7, 3))
    given = {name: hold(table) for name, hold in LAYOUTS.items()} | {"né ant": table[:0]}
    lx.Tables(given).save(path)
    loaded = lx.Tables.load(path)
    assert list(loaded.weights) == list(given) and not loaded.optimizers
    for name, stored in loaded.weights.items():
        np.testing.assert_array_equal(stored, given[name])


def test_neither_saving_nor_mapping_copies_a_table(path):
    tables = lx.Tables({"a": (200_000, 16)}, optimizer=OPTIMIZERS["Adagrad"])
    assert scratch_bytes(lambda: tables.save(path)) < 100_000
    assert scratch_bytes(lambda: lx.Tables.load(path, mmap=True) and None) < 100_000


def with_header(whole, change):
    """The file with an edited header whose checksum is right."""
    magic, version, _, start, _ = struct.unpack_from("<8sIIQQ", whole)
    header = json.loads(whole[start:])
    change(header["tables"][0])
    text = json.dumps(header).encode()
    prefix = struct.pack("<8sIIQQ", magic, version, zlib.crc32(text), start, len(text))
    return prefix + whole[32:start] + text


@pytest.mark.parametrize("mmap", [False, True])
def test_a_bad_file_is_a_clear_error(mmap, path):
    make().save(path)
    whole = path.read_bytes()
    files = [
        *(("truncated", whole[:size]) for size in (0, 20, 1000, len(whole) - 1)),
        ("not written by Tables.save", b"PK" + whole[2:]),
        ("format version 2", whole[:8] + b"\2" + whole[9:]),
        ("header fails", whole[:-2] + b" }"),
        ("does not fit", with_header(whole, lambda t: t["weight"].update(shape=[2**40, 24]))),
        ("table of shape", with_header(whole, lambda t: t["weight"].update(shape=[250, 48]))),
        ("lacks 'sum'", with_header(whole, lambda t: t["state"].clear())),
        ("lacks 'weight'", with_header(whole, lambda t: t.pop("weight"))),
        ("optimizer must be", with_header(whole, lambda t: t["optimizer"].update(optimizer="x"))),
    ]
    if not mmap:
        files.append(("'user' fails its checksum", whole[:100] + b"junk" + whole[104:]))
    for words, data in files:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"model.tables.*{words}"):
            lx.Tables.load(path, mmap=mmap)


@pytest.mark.parametrize("killed", [False, True])
def test_a_save_that_runs_out_of_room_or_is_killed_keeps_the_last_one(killed, path):
    """Past the limit on a file's size, a write fails, or by default a signal ends the process."""
    (tables := make()).save(path)
    done = python(
        "-c",
        "import lossext, resource, signal\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))\n"
        f"lossext.Tables({{'a': (10**5, 8)}}).save({str(path)!r})",
    )
    assert done.returncode < 0 if killed else "File too large" in done.stderr
    assert len(list(path.parent.iterdir())) == 1 + killed
    assert_same_bits(everything(lx.Tables.load(path)), everything(tables))
