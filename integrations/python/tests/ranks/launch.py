"""Sums its launch's number, once the ranks of two launches have all started."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import wiresum

folder, number = Path(sys.argv[1]), int(sys.argv[2])


def meet_the_other_launch(stage: str) -> None:
    (folder / f"{stage}-{os.getpid()}").touch()
    while len(list(folder.glob(f"{stage}-*"))) < 4:
        time.sleep(0.01)


meet_the_other_launch("started")
dist.init_process_group("wiresum")
with wiresum.Group() as group:
    meet_the_other_launch("joined")
    tensor, array = torch.tensor(number), np.array(number)
    dist.all_reduce(tensor)
    group.allreduce(array)
os.write(1, f"{tensor} {array}\n".encode())
