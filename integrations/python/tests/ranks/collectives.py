"""One of three ranks that check each of the backend's calls."""

import functools
import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.testing import assert_close

import wiresum.torch

# As if each rank had another login name.
os.environ["WIRESUM_USER"] = f"user-{os.getpid()}"
dist.init_process_group("wiresum")
RANK, RANKS = dist.get_rank(), range(3)
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
same = functools.partial(assert_close, rtol=0, atol=0, equal_nan=True)


def values(dtype, rank, shape=(4, 6)):
    generator = torch.Generator().manual_seed(rank)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    whole = torch.randint(-(2**62), 2**62, shape, generator=generator)
    return whole > 0 if dtype == torch.bool else whole.to(dtype)


def reduced(tensor, op=ReduceOp.SUM, **options):
    dist.all_reduce(tensor, op, **options)
    return tensor


def all_reductions_give(whole, own, op):
    whole = whole.to(own.dtype)
    same(reduced(own.clone(), op), whole)
    # Where it has two dimensions, its memory is not in order.
    tensor = own.clone().t()
    dist.reduce(tensor, 1, op)
    same(tensor, (whole if RANK == 1 else own).t())
    parts, kept = own.reshape(3, -1), own.clone()
    for scatter, source in [
        (dist.reduce_scatter, list(parts)),
        (dist.reduce_scatter_tensor, parts.view(-1)),
    ]:
        strided = own.new_zeros(parts.shape[1], 2)[:, 0]
        for part in [strided, strided.clone()]:
            scatter(part, source, op)
            same(part, whole.reshape(3, -1)[RANK])
    same(own, kept)


def check_small_reductions_are_exact():
    ops = [(ReduceOp.SUM, torch.add), (ReduceOp.PRODUCT, torch.mul)]
    ops += [(ReduceOp.MIN, torch.minimum), (ReduceOp.MAX, torch.maximum)]
    bits = [(ReduceOp.BAND, torch.bitwise_and), (ReduceOp.BOR, torch.bitwise_or)]
    bits += [(ReduceOp.BXOR, torch.bitwise_xor)]
    for dtype in [*FLOATS, *INTEGERS, torch.bool]:
        wide = torch.float32 if dtype in FLOATS[:2] else dtype
        inputs = [values(dtype, rank).to(wide) for rank in RANKS]
        for op, function in ops if dtype in FLOATS else ops + bits:
            all_reductions_give(functools.reduce(function, inputs), values(dtype, RANK), op)
        if dtype in FLOATS:
            all_reductions_give(sum(inputs) / 3, values(dtype, RANK), ReduceOp.AVG)


def check_half_floats_are_rounded_once_and_their_mean_does_not_overflow():
    for dtype, large in [(torch.float16, 2048), (torch.bfloat16, 256)]:
        own = torch.full((3,), 1 if RANK else large, dtype=dtype)
        all_reductions_give(torch.full((3,), large + 2), own, ReduceOp.SUM)
    most = torch.full((3,), torch.finfo(torch.float16).max, dtype=torch.float16)
    all_reductions_give(most, most, ReduceOp.AVG)


def check_large_sums_are_exact():
    for dtype in FLOATS:
        masked = torch.ones(1025, dtype=dtype)
        masked[0] = torch.finfo(dtype).min if RANK == 0 else 0
        assert reduced(masked).tolist() == [torch.finfo(dtype).min] + [3] * 1024
    inputs = [values(torch.float32, rank, (5000,)) for rank in RANKS]
    same(reduced(inputs[RANK].clone()), sum(inputs))


def check_block_scaling_on_request():
    cases = [(torch.float32, 1024), (torch.float32, 1025), (torch.float64, 1025)]
    cases += [(torch.bfloat16, 1025)]
    for precision, scaled in [("auto", []), ("block", cases), ("exact", [])]:
        os.environ["WIRESUM_TORCH_PRECISION"] = precision
        group = dist.new_group()
        for dtype, length in cases:
            tensor = torch.full((length,), 2.0**-40, dtype=dtype)
            tensor[0], tensor[-1] = 1, torch.inf
            small = 0 if (dtype, length) in scaled else 3 * 2**-40
            assert reduced(tensor, group=group)[[0, 1, -1]].tolist() == [3, small, torch.inf]
    del os.environ["WIRESUM_TORCH_PRECISION"]


def check_a_timeout_ends_a_call_that_live_ranks_do_not_make():
    """Each rank waits on a group of its own, with a limit that was set in another way."""
    short, long = timedelta(seconds=2), timedelta(minutes=5)
    groups = [dist.new_group(timeout=timeout) for timeout in (short, long, long)]
    groups[1].set_timeout(short)
    own, tensor = groups[RANK], torch.ones(1)
    first_calls = [
        lambda: dist.all_reduce(tensor, group=own),
        lambda: dist.all_reduce(tensor, group=own, async_op=True).wait(),
        lambda: dist.barrier(own, timeout=short),
    ]
    start = time.monotonic()
    for call in [first_calls[RANK], lambda: dist.barrier(own)]:
        with pytest.raises(wiresum.Error, match="call 1 timed out after 2 s"):
            call()
    assert time.monotonic() - start >= 2
    assert tensor == 1
    dist.barrier()


def check_odd_tensors():
    total = sum(values(torch.float32, rank) for rank in RANKS)
    same(reduced(values(torch.float32, RANK).T), total.T)
    same(reduced(values(torch.float32, RANK).requires_grad_()), total)
    same(reduced(torch.tensor(RANK)), torch.tensor(3))
    same(reduced(torch.tensor(RANK).bfloat16()), torch.tensor(3).bfloat16())
    for dtype in FLOATS:
        empty = torch.empty(0, dtype=dtype)
        same(reduced(empty), empty)
        dist.reduce(empty, 0)
        dist.reduce_scatter_tensor(empty, empty)
    same(reduced(torch.tensor([1 + 2j])), torch.tensor([3 + 6j]))
    part = torch.tensor([0j])
    dist.reduce_scatter_tensor(part, torch.arange(3) * (1 + 2j))
    same(part, torch.tensor([RANK * (3 + 6j)]))
    dist.reduce(part, 0)
    same(part, torch.tensor([(RANK or 3) * (3 + 6j)]))
    with torch.inference_mode():
        tensor = torch.ones(2, dtype=torch.bfloat16)
    dist.all_reduce(tensor, async_op=True).wait()
    assert tensor.tolist() == [3, 3]


def check_moving_data():
    for dtype in [torch.bfloat16, torch.int64, torch.bool, torch.complex64]:
        for shape in [(), (0,), (4, 6)]:
            inputs = [values(dtype, rank, shape) for rank in RANKS]
            tensor = inputs[RANK].clone().t()
            dist.broadcast(tensor, 2)
            same(tensor, inputs[2].t())
            parts = [torch.empty_like(inputs[0]) for _ in RANKS]
            dist.all_gather(parts, inputs[RANK])
            same(parts, inputs)
    inputs, tensor = [values(torch.int32, rank) for rank in RANKS], torch.zeros(4, 6).int()
    parts, whole = [torch.zeros_like(tensor) for _ in RANKS], torch.zeros(12, 6).int()
    dist.all_gather_into_tensor(whole, inputs[RANK])
    same(whole, torch.cat(inputs))
    dist.gather(inputs[RANK], parts if RANK == 1 else None, 1)
    same(parts, inputs if RANK == 1 else [tensor] * 3)
    dist.scatter(tensor, inputs if RANK == 1 else None, 1)
    same(tensor, inputs[RANK])
    dist.reduce(tensor, 1)
    same(tensor, sum(inputs) if RANK == 1 else inputs[RANK])
    dist.reduce_scatter(tensor, inputs)
    same(tensor, 3 * inputs[RANK])
    dist.reduce_scatter_tensor(tensor, whole + RANK)
    same(tensor, 3 * inputs[RANK] + 3)


def check_objects():
    objects = [{"rank": rank, "text": "x" * 2000 * rank} for rank in RANKS]
    gathered, sent, own = [None] * 3, [objects[RANK]], [None]
    dist.all_gather_object(gathered, objects[RANK])
    dist.broadcast_object_list(sent, 2)
    dist.scatter_object_list(own, objects)
    assert (gathered, sent, own) == (objects, objects[2:], [objects[RANK]])
    gathered = [None] * 3 if RANK == 0 else None
    dist.gather_object(objects[RANK], gathered)
    assert gathered == (objects if RANK == 0 else None)


def check_the_groups_own_methods():
    tensor = torch.tensor([RANK])
    dist.group.WORLD.broadcast(tensor, 2).wait()
    dist.group.WORLD.allreduce(tensor).wait()
    assert tensor == 6


def check_subgroups():
    groups = {ranks: dist.new_group(ranks) for ranks in [(0, 2), (1, 2), (1,)]}
    for ranks, group in groups.items():
        if RANK in ranks:
            assert reduced(torch.tensor(RANK), group=group) == sum(ranks)
    if RANK == 2:
        dist.destroy_process_group(groups[0, 2])
    if RANK == 0:
        with pytest.raises(wiresum.Error, match=r"rank 1 of 2 left.*global rank 2"):
            dist.barrier(groups[0, 2])


def check_async_calls_go_on_while_the_caller_does_not_wait():
    """Rank 0 starts its calls before the others, and then only sleeps."""
    store, tensors = dist.distributed_c10d._get_default_store(), torch.ones(3, 100_000).unbind()
    if RANK > 0:
        store.wait(["started"])
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    if RANK == 0:
        with pytest.raises(wiresum.Error, match="still under way"):
            works[0].wait(timedelta(milliseconds=10))
        with pytest.raises(wiresum.UsageError, match="still under way"):
            works[0].result()
        store.set("started", "")
        while not works[-1].is_completed():
            time.sleep(0.01)
    # A blocking call takes its place behind them.
    dist.barrier()
    same(torch.stack(tensors), torch.full((3, 100_000), 3.0))
    same(works[0].get_future().wait(), [tensors[0]])


def check_gradients_are_summed_during_the_backward_pass():
    network = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Linear(64, 64))
    model, works = torch.nn.parallel.DistributedDataParallel(network, bucket_cap_mb=1e-4), []

    def hook(_, bucket):
        works.append(dist.all_reduce(bucket.buffer(), async_op=True))
        return works[-1].get_future().then(lambda future: future.value()[0])

    def stall(_):
        assert works
        while not works[0].is_completed():
            time.sleep(0.001)

    model.register_comm_hook(None, hook)
    # DDP makes its small buckets after the first step.
    model(torch.ones(1, 8)).sum().backward()
    works.clear()
    network[0].weight.register_hook(stall)
    model(torch.ones(1, 8)).sum().backward()
    assert len(works) > 1


def check_refusals_leave_the_group_usable():
    one = torch.ones(3)
    for call, complaint in [
        (lambda: dist.send(one, (RANK + 1) % 3), "does not have send"),
        (lambda: dist.recv(one), "does not have send"),
        (lambda: dist.all_to_all_single(one, one), "does not have all_to_all"),
        (lambda: dist.all_reduce(one.to_sparse()), "dense tensors"),
        (lambda: dist.all_reduce(one.to("meta")), "CPU tensors"),
        (lambda: dist.all_reduce(one.long(), ReduceOp.AVG), "for floats"),
        (lambda: dist.all_reduce(one, ReduceOp.BOR), "for integers"),
        (lambda: dist.all_reduce(one, dist._make_nccl_premul_sum(2.0)), "PREMUL_SUM"),
        (lambda: dist.all_gather([one], one), "each of 3 ranks"),
        (lambda: dist.all_gather_into_tensor(one, one), "9 × torch.float32"),
        (lambda: dist.broadcast(one, 3), "root is rank 3"),
    ]:
        with pytest.raises(wiresum.UsageError, match=complaint):
            call()
    same(reduced(one), torch.full((3,), 3.0))


def check_data_loaders_may_fork():
    assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4
    dist.barrier()


def check_starting_again_on_the_same_store():
    store = dist.distributed_c10d._get_default_store()
    for _ in range(2):
        dist.destroy_process_group()
        dist.init_process_group("wiresum", store=store, rank=RANK, world_size=3)
        inputs = [values(torch.float32, rank, (5000,)) for rank in RANKS]
        same(reduced(inputs[RANK].clone()), sum(inputs))


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
os.write(1, b"passed\n")
