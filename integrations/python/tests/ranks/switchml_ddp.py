"""DDP with two ranks on a SwitchML switch, which holds one job."""

import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

import wiresum
from wiresum.torch import _process_group


def check_gradients(group):
    model = nn.parallel.DistributedDataParallel(nn.Linear(100, 100), process_group=group)
    model(torch.full((100,), dist.get_rank() + 1.0)).sum().backward()
    assert torch.equal(model.module.weight.grad, torch.full((100, 100), 1.5))


def check_refused(ranks):
    with pytest.raises(wiresum.UsageError, match="one wiresum process group, of all ranks"):
        dist.new_group(ranks, backend="wiresum")


dist.init_process_group("gloo")
# Each rank asks for a part of the world, while the switch is free.
check_refused([dist.get_rank()])
for _ in range(2):
    group = dist.new_group(backend="wiresum")
    check_refused([0, 1])
    check_gradients(group)
    dist.destroy_process_group(group)
# A straggler has the group's timeout, which is longer than the default for a silent rank.
_process_group._LIVENESS_TIMEOUT = 0.5
group = dist.new_group(backend="wiresum")
time.sleep(1.5 * dist.get_rank())
check_gradients(group)
dist.destroy_process_group()
sys.stdout.write("passed\n")
