"""Rank 0 of two prints the types whose sums are block-scaled, for each length that it is given."""

import json
import sys

import torch
import torch.distributed as dist


def is_scaled(dtype, length):
    own = torch.full((length,), 2.0**-40, dtype=dtype)
    own[:: length // 2] = 1
    results = [own.clone(), own.clone(), own.new_empty(length // 2)]
    kept = own.clone()
    dist.all_reduce(results[0])
    dist.reduce(results[1], 0)
    dist.reduce_scatter_tensor(results[2], own)
    assert own.equal(kept)
    if dist.get_rank() == 1:
        assert results.pop(1).equal(own)
    assert all(abs(result[0].item() - 2) <= 2**-29 for result in results)
    [small] = {result[1].item() for result in results}
    assert small in (0, 2**-39)
    return small == 0


dist.init_process_group("wiresum")
types = ["bfloat16", "float32", "float64"]
lengths = map(int, sys.argv[1:])
scaled = [[it for it in types if is_scaled(getattr(torch, it), length)] for length in lengths]
if dist.get_rank() == 0:
    print(json.dumps(scaled))
