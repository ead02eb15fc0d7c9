"""Rank 0 of two prints the types whose sums are block-scaled, for each kind of reduction."""

import json

import torch
import torch.distributed as dist

dist.init_process_group("wiresum")
scaled: dict[str, list[str]] = {"all_reduce": [], "reduce": [], "reduce_scatter": []}
for dtype in [torch.bfloat16, torch.float32, torch.float64]:
    own = torch.full((2048,), 2.0**-40, dtype=dtype)
    own[::1024] = 1
    results = [own.clone(), own.clone(), own.new_empty(1024)]
    kept = own.clone()
    dist.all_reduce(results[0])
    dist.reduce(results[1], 0)
    dist.reduce_scatter_tensor(results[2], own)
    assert own.equal(kept)
    if dist.get_rank() == 1:
        assert results[1].equal(own)
        continue
    for types, result in zip(scaled.values(), results, strict=True):
        assert result[:2].tolist() in ([2, 0], [2, 2**-39])
        if result[1] == 0:
            types.append(str(dtype))
if dist.get_rank() == 0:
    print(json.dumps(scaled))
