"""An ordinary DDP script, which does not import wiresum. It writes its results to a folder."""

import hashlib
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook


def train(group, dtype=torch.float32, hook=None, **options):
    # The ranks start with different weights, which DDP has to replace with those of rank 0.
    torch.manual_seed(dist.get_rank())
    layers = [nn.Linear(20, 96), nn.BatchNorm1d(96), nn.Tanh(), nn.Linear(96, 96), nn.Linear(96, 3)]
    network = nn.Sequential(*layers).to(dtype)
    if options.get("find_unused_parameters"):
        network.register_parameter("unused", nn.Parameter(torch.randn(3)))
    model = nn.parallel.DistributedDataParallel(
        network, process_group=group, bucket_cap_mb=1 if hook else 0.01, **options
    )
    if hook:
        model.register_comm_hook(*hook)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5), []
    for _ in range(30):
        x = torch.randn(32, 20).to(dtype)
        loss = nn.functional.cross_entropy(model(x).float(), x[:, :3].argmax(dim=1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    weights = nn.utils.parameters_to_vector(network.parameters()).detach().float().numpy()
    return {"losses": losses, "weights": hashlib.sha256(weights).hexdigest()}


def all_ways(group):
    low_rank = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
    return {
        "f32": train(group),
        "unused": train(group, find_unused_parameters=True, gradient_as_bucket_view=True),
        "static": train(group, static_graph=True),
        "powersgd": train(group, hook=(low_rank, powerSGD_hook.powerSGD_hook)),
        "f16": train(group, hook=(group, default_hooks.fp16_compress_hook)),
        "bf16": train(group, torch.bfloat16),
    }


dist.init_process_group("wiresum")
results = {"wiresum": all_ways(None), "gloo": all_ways(dist.new_group(backend="gloo"))}
Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(results))
dist.destroy_process_group()
