"""Group's calls. The ranks are threads, so none would finish if a wait held the GIL."""

import functools
import importlib.util
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import TIMEOUT, needs, on_switchml, output

import wiresum

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
ARITHMETIC = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITS = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
LOGIC = {"land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor}


def values(dtype, rank, shape=(3, 131)):
    random, dtype = np.random.default_rng(rank), np.dtype(dtype)
    if "float" in dtype.name:
        return random.standard_normal(shape).astype(dtype)
    whole = random.integers(0, 2**64, shape, np.uint64) * (random.random(shape) < 0.6)
    return np.asarray(whole).astype(dtype)


@pytest.mark.parametrize("dtype", [*INTEGERS, "?", "f2", "f4", "f8", "bfloat16"])
def test_every_reduction_and_operation_gives_numpys_bits(switch, dtype):
    if dtype == "bfloat16":
        needs(importlib.util.find_spec("ml_dtypes"), "ml_dtypes (scripts/setup-python test)")
        importlib.import_module("ml_dtypes")
    ops = ARITHMETIC if "f" in dtype else ARITHMETIC | BITS | LOGIC
    inputs = [values(dtype, rank) for rank in range(3)]
    wide = "f4" if dtype in ("f2", "bfloat16") else dtype

    def work(group):
        own = inputs[group.rank]
        for op, function in ops.items():
            whole = functools.reduce(function, [each.astype(wide) for each in inputs]).astype(dtype)
            on_all, on_root = own.copy(), own.copy()
            group.allreduce(on_all, op)
            group.reduce(on_root, op, root=1)
            part = group.reduce_scatter(own, op)
            assert on_all.tobytes() == whole.tobytes(), op
            assert on_root.tobytes() == (whole if group.rank == 1 else own).tobytes(), op
            assert (part.dtype, part.shape) == (own.dtype, (1, 131))
            assert part.tobytes() == whole[group.rank].tobytes(), op

    assert switch.ranks(3, work) == [None] * 3


def test_only_the_root_of_a_reduce_needs_a_writable_array(switch):
    def work(group):
        array = np.full((), group.rank + 1.0)
        array.flags.writeable = group.rank == 0
        group.reduce(array)
        return array

    assert switch.ranks(2, work) == [3, 2]


def test_a_reduce_scatter_cuts_the_first_axis_and_may_write_over_its_input(switch):
    def work(group):
        with pytest.raises(wiresum.UsageError, match=r"world size, 2, but its shape is \[3, 2\]"):
            group.reduce_scatter(np.zeros((3, 2)))
        assert group.reduce_scatter(np.zeros((4, 0))).shape == (2, 0)
        table = np.arange(4) + group.rank
        first = table[:2]
        assert group.reduce_scatter(table, out=first) is first
        return table.tolist()

    assert switch.ranks(2, work) == [[1, 3, 2, 3], [5, 7, 3, 4]]


def test_a_sum_takes_the_packets_of_its_own_bytes(switch):
    def packets(dtype):
        before = switch.completed()
        results = switch.ranks(3, lambda group: group.allreduce(np.ones(100_000, dtype)))
        assert results == [None] * 3
        return switch.completed() - before

    assert packets("f4") == packets("i4") == pytest.approx(2 * packets("f2"), abs=1)


def test_jobs_of_one_name_and_two_users_stay_apart(switch, job):
    def rank(user, rank):
        place = {"job": job, "user": user, "rank": rank, "world_size": 2}
        with wiresum.Group(switch=switch.address, **place) as group:
            array = np.array([len(user)])
            group.allreduce(array)
            return array[0]

    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(rank, ["ada", "grace", "ada", "grace"], [0, 1, 1, 0], timeout=TIMEOUT)
        assert list(sums) == [6, 10, 6, 10]


def test_a_block_sum_is_within_its_bound_and_takes_fewer_packets(switch):
    def total(precision):
        def work(group):
            array = values("f8", group.rank, 50_000)
            group.allreduce(array, precision=precision)
            return array

        before = switch.completed()
        return switch.ranks(3, work), switch.completed() - before

    (exact, many), (block, few) = total("exact"), total("block")
    assert few < 0.6 * many
    assert 0 < np.abs(block[0] - exact[0]).max() < 3**2 * 6 / 2**31
    assert block[0].tobytes() == block[1].tobytes() == block[2].tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (5,), (40, 50)])
def test_any_shape_is_summed_broadcast_and_gathered(switch, shape):
    def work(group):
        summed, sent = values("i8", group.rank, shape), values("i8", group.rank, shape)
        gathered = group.allgather(sent)
        group.allreduce(summed)
        group.broadcast(sent, root=1)
        group.barrier()
        return summed, sent, gathered

    inputs = np.stack([values("i8", rank, shape) for rank in range(2)])
    for summed, sent, gathered in switch.ranks(2, work):
        np.testing.assert_array_equal(summed, inputs.sum(axis=0))
        np.testing.assert_array_equal(sent, inputs[1])
        np.testing.assert_array_equal(gathered, inputs, strict=True)


def test_a_view_is_changed_where_it_lies(switch):
    def work(group):
        table = np.full((2, 3), group.rank + 1, np.int32)
        group.allreduce(table[group.rank, 1:])
        assert group.allgather(table[group.rank], out=table) is table
        return table.tolist()

    assert switch.ranks(2, work) == [[[1, 3, 3], [2, 3, 3]]] * 2


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (np.frombuffer(bytes(8), "i4"), "read-only"),
        (np.float32(1), "read-only"),
        (np.zeros(8)[::2], "not C-contiguous"),
        (np.zeros((2, 3), order="F"), "not C-contiguous"),
        (np.zeros(17, "u1")[1:].view("i4"), "not aligned"),
        (np.zeros(2, np.dtype("i4").newbyteorder()), "byte-swapped"),
        (np.zeros(2, [("bits", "u2")]), "pass a NumPy array"),
        (np.zeros(2, "c8"), "ndarray of complex64"),
        (np.zeros(2, "O"), "ndarray of object"),
        (np.zeros(2, "M8[s]"), "ndarray of datetime64"),
        (np.zeros(2, "i4,i4"), "pass a NumPy array"),
        ([1, 2], "this list"),
    ],
)
def test_an_unfit_array_is_refused_and_the_group_goes_on(alone, array, complaint):
    with pytest.raises(wiresum.UsageError, match=complaint):
        alone.allreduce(array)
    alone.barrier()


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda g: g.allreduce(np.zeros(2), "mean"), 'no op "mean"; use one of sum'),
        (lambda g: g.allreduce(np.zeros(2), "bor"), "for integers"),
        (lambda g: g.allreduce(np.zeros(2), precision="half"), 'no precision "half"'),
        (lambda g: g.allreduce(np.zeros(2), "max", "block"), "only for sums"),
        (lambda g: g.allreduce(np.zeros(2, int), precision="block"), "for f32 and f64"),
        (lambda g: g.allreduce(np.zeros(2, "f2"), precision="block"), "for f32 and f64"),
        (lambda g: g.reduce(np.zeros(2), root=1), "the root is rank 1"),
        (lambda g: g.reduce(np.frombuffer(bytes(8))), "read-only"),
        (lambda g: g.reduce_scatter(np.zeros(())), "first axis"),
        (lambda g: g.reduce_scatter(np.zeros(2), "bor"), "for integers"),
        (lambda g: g.reduce_scatter(np.zeros(2), out=np.zeros(3)), "2 elements; it has 3"),
        (lambda g: g.broadcast(np.zeros(2), 1), "the root is rank 1"),
        (lambda g: g.broadcast(np.zeros(2), -1), "root is -1"),
        (lambda g: g.allgather(np.zeros(2), np.zeros(3)), "2 elements; it has 3"),
        (lambda g: g.allgather(np.zeros(2), np.zeros(2, "i8")), "dtype"),
    ],
)
def test_a_wrong_argument_is_refused_and_the_group_goes_on(alone, call, complaint):
    with pytest.raises(wiresum.UsageError, match=complaint):
        call(alone)
    alone.barrier()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"switch": None}, "set WIRESUM_SWITCH"),
        ({"world_size": None}, "needs world_size="),
        ({"rank": 1}, "not below the world size"),
        ({"rank": -1}, "rank is -1"),
        ({"timeout": float("nan")}, "timeout"),
        ({"user": "x" * 65}, "64 bytes at most"),
        ({"transport": "tcp"}, "no transport"),
        ({"key_file": ""}, "name is empty"),
    ],
)
def test_a_wrong_place_is_refused(switch, job, options, complaint):
    with pytest.raises(wiresum.UsageError, match=complaint):
        wiresum.Group(**{"switch": switch.address, "job": job, "world_size": 1} | options)


def test_an_empty_key_variable_is_refused(switch, job, monkeypatch):
    monkeypatch.setenv("WIRESUM_KEY_FILE", "")
    with pytest.raises(wiresum.UsageError, match="WIRESUM_KEY_FILE is empty"):
        wiresum.Group(switch=switch.address, job=job, world_size=1)


def test_different_calls_fail_on_every_rank(switch):
    for error in switch.ranks(2, lambda group: group.allreduce(np.zeros(1 + group.rank))):
        assert type(error) is wiresum.Error
        assert "different calls" in str(error)


def test_a_rank_that_never_comes_is_named(switch, job):
    with pytest.raises(wiresum.Error, match="rank 1 of 2 did not join") as caught:
        wiresum.Group(switch=switch.address, job=job, rank=0, world_size=2, timeout=0.5)
    assert pickle.loads(pickle.dumps(caught.value)).rank == 1


def test_a_closed_group_says_so(alone):
    alone.close()
    assert alone.closed
    with pytest.raises(wiresum.Error, match="closed"):
        alone.barrier()


def test_wiresum_run_gives_a_group_its_place_and_loss_changes_nothing(start):
    code = """import sys, numpy as np, wiresum
with wiresum.Group() as group:
    x = np.full(5000, group.rank + 1, np.int32)
    group.allreduce(x)
assert not {"sklearn", "scipy", "torch"} & set(sys.modules)
sys.stdout.write(f"{group.rank} {group.engine} {set(x.tolist())}\\n")"""
    run = start("wiresum", "run", "-n", 3, "--loss", 0.05, "--", sys.executable, "-c", code)
    assert sorted(output(run).splitlines()) == [f"{rank} udp {{6}}" for rank in range(3)]


def test_switchml_serves_calls_and_estimators_and_no_group_takes_it_from_another(start):
    lines, sums = on_switchml(start, 2, Path(__file__).parent / "ranks/switchml_group.py")
    assert lines == ["passed"] * 2
    assert sums > 50_000 / 255


def test_the_extension_links_neither_dpdk_nor_python():
    libraries = subprocess.check_output(["ldd", wiresum._native.__file__], text=True)
    names = [line.split()[0] for line in libraries.splitlines()]
    assert any(name.startswith("libc.") for name in names)
    assert not [name for name in names if name.startswith(("librte", "libdpdk", "libpython"))]


def test_the_stubs_match_the_extension(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "wiresum._native"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_call_timeout_ends_the_wait_for_a_live_rank(switch):
    given_up = threading.Event()

    def work(group):
        if group.rank == 1:
            given_up.wait(TIMEOUT)
            group.call_timeout = None
            group.allreduce(np.ones(3))
            return group.barrier()
        array = np.ones(3)
        for call in [lambda: group.allreduce(array), group.barrier]:
            with pytest.raises(wiresum.Error, match=r"call 1 timed out after 0\.2 s"):
                call()
        given_up.set()
        return group.closed, array.tolist()

    waiter, idler = switch.ranks(2, work, call_timeout=0.2)
    assert waiter == (True, [1, 1, 1])
    assert idler.rank == 0
    assert "left the job" in str(idler)


@pytest.mark.parametrize("seconds", [0, -1, np.nan, np.inf])
def test_a_call_timeout_is_a_positive_time(alone, seconds):
    with pytest.raises(wiresum.UsageError, match="call_timeout is"):
        alone.call_timeout = seconds
    assert alone.call_timeout is None
