"""Saving and loading tables, also when things go wrong."""

import gc
import json
import os
import pickle
import stat
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import ml_dtypes
import numpy as np
import pytest
from support.helpers import LAYOUTS, assert_same_bits, printed, python, scratch_bytes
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


def with_header(whole, change, part=lambda header: header["tables"][0]):
    """The file with an edited header whose checksum is right."""
    magic, version, _, start, _ = struct.unpack_from("<8sIIQQ", whole)
    header = json.loads(whole[start:])
    change(part(header))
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
        ("format version 3", whole[:8] + b"\3" + whole[9:]),
        ("header fails", whole[:-2] + b" }"),
        ("does not fit", with_header(whole, lambda t: t["weight"].update(shape=[2**40, 24]))),
        ("table of shape", with_header(whole, lambda t: t["weight"].update(shape=[250, 48]))),
        ("does not fit", with_header(whole, lambda t: t["state"]["sum"].update(offset=64))),
        ("distinct names", with_header(whole, lambda t: t.update(name="item"))),
        ("lacks 'optimizer'", with_header(whole, lambda t: t.pop("optimizer"))),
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


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's limits")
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


def nodes(tree):
    """Each container within a header, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from nodes(tree[key])


@pytest.mark.parametrize("mmap", [False, True])
def test_any_part_of_a_header_of_another_type_is_a_value_error(mmap, path):
    lx.Tables({"a": (3, 2)}, optimizer=lx.optim.SparseAdam, shared={"b": "a"}).save(path)
    whole = path.read_bytes()
    for k, _ in enumerate(nodes(json.loads(whole[whole.index(b'{"tables"') :]))):
        for other in ([[]], {"x": []}, "x", 1e400):

            def spoil(header, k=k, other=other):
                tree, key = list(nodes(header))[k]
                tree[key] = other

            path.write_bytes(with_header(whole, spoil, lambda header: header))
            with pytest.raises(ValueError, match="cannot load tables"):
                lx.Tables.load(path, mmap=mmap)


@pytest.mark.parametrize("through", ["tables", "optimizers"])
def test_a_save_while_another_thread_steps_holds_whole_steps(through, path):
    """Every step takes 1 from every element."""
    ones, features = np.ones((4000, 64), np.float32), {"a": np.arange(4000), "b": np.arange(4000)}
    tables = lx.Tables(
        {name: np.zeros((4000, 32), np.float32) for name in features},
        optimizer=lambda table: lx.optim.SGD(table, lr=1),
    )
    stop = threading.Event()

    def train():
        while not stop.is_set():
            if through == "tables":
                tables.step(ones, features)
            else:
                tables.optimizers["b"].step(ones[:, :32])

    (trainer := threading.Thread(target=train)).start()
    try:
        seen = set()
        while len(seen) < 5 and trainer.is_alive():
            tables.save(path)
            loaded = lx.Tables.load(path)
            steps = [each.steps for each in loaded.optimizers.values()]
            assert through == "optimizers" or steps[0] == steps[1]
            for table, count in zip(loaded.weights.values(), steps, strict=True):
                assert (table == -count).all()
            seen.add(steps[1])
    finally:
        stop.set()
        trainer.join()
    assert len(seen) == 5


def test_a_save_loads_whoever_writes_to_the_table_meanwhile(path, monkeypatch):
    tables, crc32 = lx.Tables({"a": (4, 2)}), zlib.crc32

    def after_a_write(*arguments):
        tables.weights["a"][0] += 1
        return crc32(*arguments)

    monkeypatch.setattr(zlib, "crc32", after_a_write)
    tables.save(path)
    assert lx.Tables.load(path).weights["a"].shape == (4, 2)


def test_what_would_not_load_is_not_saved(path):
    make().save(path)
    before, reshaped, negative = path.read_bytes(), make(), make()
    reshaped.weights["user"].resize((250, 48))
    negative.optimizers["tag"].state["sum"][3] = -1
    for tables, words in [(reshaped, "'user': sum must have shape"), (negative, r"sum\[3\] is -1")]:
        with pytest.raises(ValueError, match=words):
            tables.save(path)
        assert [each.read_bytes() for each in path.parent.iterdir()] == [before]


@pytest.mark.parametrize("part", ["table 'a'", "sum of table 'a'"])
def test_damage_in_a_mapped_file_gets_no_new_checksum(part, path):
    lx.Tables({"a": (8, 2)}, optimizer=lx.optim.Adagrad).save(path)
    damaged = bytearray(path.read_bytes())
    damaged[67 if part == "table 'a'" else 131] ^= 0x40
    path.write_bytes(damaged)
    tables = lx.Tables.load(path, mmap=True)
    tables.step([[1, 1]], {"a": [0]})
    optimizer, table = tables.optimizers["a"], tables.weights["a"]
    copies = [lambda: tables.save(path), lambda: pickle.dumps(tables)]
    copies += [lambda: pickle.dumps(optimizer), lambda: optimizer.grow(np.tile(table, (2, 1)))]
    if part == "table 'a'":
        copies.append(lambda: lx.Tables({"b": table[:4]}).save(path))
    else:
        copies.append(optimizer.state_dict)
    for copy in copies:
        with pytest.raises(ValueError, match=f"{part} is mapped from .*model.tables.*damaged"):
            copy()
    assert [each.read_bytes() for each in path.parent.iterdir()] == [damaged]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX's permissions and pipes")
def test_the_file_that_is_replaced(path, monkeypatch):
    tables, fsync, synced = lx.Tables({"a": (4, 2)}), os.fsync, []
    tables.save(path)
    (link := path.with_name("link")).symlink_to(path)
    for mode in (0o600, 0o664):
        path.chmod(mode)
        tables.save(link)
        assert stat.S_IMODE(path.stat().st_mode) == mode and link.is_symlink()
    tables.save(long := path.with_name("é" * 127))
    assert_same_bits(lx.Tables.load(long).weights["a"], tables.weights["a"])
    os.mkfifo(pipe := path.with_name("pipe"))
    for other in (pipe, path.parent):
        with pytest.raises(OSError, match="Only a regular file"):
            tables.save(other)
    assert pipe.is_fifo() and len(list(path.parent.iterdir())) == 4
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    tables.save(path)
    assert synced == [path.stat().st_ino, path.parent.stat().st_ino]


def test_a_file_can_be_saved_over_while_it_is_mapped(path):
    lx.Tables({"a": np.ones((2, 1))}, optimizer=partial(lx.optim.SGD, lr=1)).save(path)
    first = lx.Tables.load(path, mmap=True)
    for expected in (0, -1):
        tables = lx.Tables.load(path, mmap=True)
        tables.step([[1]], {"a": [0]})
        tables.save(path)
        assert lx.Tables.load(path).lookup({"a": [0, 1]}).tolist() == [[expected], [1]]
    assert first.lookup({"a": [0]}) == 1
    del first, tables
    gc.collect()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_loads_while_another_thread_saves_over_it(mmap, path):
    (tables := lx.Tables({"a": np.ones((2000, 16))})).save(path)
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(lambda: [tables.save(path) for _ in range(30)])
        while not saving.done():
            assert (lx.Tables.load(path, mmap=mmap).lookup({"a": [0]}) == 1).all()
        saving.result()


def test_an_error_names_the_callers_path(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        make().save(tmp_path / "missing" / "tables")
    assert caught.value.filename == str(tmp_path / "missing" / "tables")


def test_a_read_only_copy_looks_up_and_saves(path, rng):
    """joblib hands its workers large arrays as such maps."""
    tables, (features, upstream) = make(), draw(rng)
    tables.step(upstream, features)
    joblib.dump(tables, path.with_name("dump"))
    copy = joblib.load(path.with_name("dump"), mmap_mode="r")
    assert_same_bits(copy.lookup(features), tables.lookup(features))
    with pytest.raises(ValueError, match="read-only"):
        copy.step(upstream, features)
    copy.save(path)
    assert_same_bits(everything(lx.Tables.load(path)), everything(tables))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_a_save_can_step(path):
    code = f"""
import lossext, os, signal, threading, zlib
tables = lossext.Tables({{"a": (1, 1)}}, optimizer=lossext.optim.SGD)
saving, forked = threading.Event(), threading.Event()
zlib.crc32 = lambda *_: saving.set() or forked.wait() and 0
threading.Thread(target=tables.save, args=[{str(path)!r}]).start()
saving.wait()
if not os.fork():
    signal.alarm(20)
    tables.step([[1]], {{"a": [0]}})
    os._exit(tables.optimizers["a"].steps)
forked.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert printed(code) == ["1"]
