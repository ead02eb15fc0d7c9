"""Trains with DDP until rank 1 is killed in the third step."""

import os
import signal

import torch
import torch.distributed as dist

dist.init_process_group(
    "wiresum", f"file://{os.environ['STORE']}", None, 2, int(os.environ["RANK"])
)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
for step in range(5):
    loss = model(torch.ones(2, 64)).sum()
    if (dist.get_rank(), step) == (1, 2):
        os.kill(os.getpid(), signal.SIGKILL)
    loss.backward()
