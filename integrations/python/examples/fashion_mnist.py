"""Trains a small network on Fashion-MNIST with DistributedDataParallel.

    wiresum run -n 2 -- python fashion_mnist.py
    WIRESUM_SWITCH=10.0.0.1:9471 torchrun --nproc-per-node 4 fashion_mnist.py

Nothing here but the backend's name is particular to wiresum: `--backend gloo` runs the same code.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
    parser.add_argument("--backend", default="wiresum")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=256, help="rows in a step, on all ranks")
    chosen = parser.parse_args()
    if not (chosen.data / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"no data in {chosen.data}: apt-get install dataset-fashion-mnist")
    return chosen


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    return read("images-idx3", 16).view(-1, 28 * 28), read("labels-idx1", 8).long()


def main() -> None:
    options = arguments()
    dist.init_process_group(options.backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    images, labels = load(options.data, "train")
    test_images, test_labels = load(options.data, "t10k")

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    for epoch in range(1, options.epochs + 1):
        start, total = time.perf_counter(), torch.zeros(())
        batches = torch.randperm(len(labels)).split(options.batch)
        for batch in batches:
            rows = batch[rank::ranks]
            loss = nn.functional.cross_entropy(model(images[rows] / 255), labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        seconds = time.perf_counter() - start
        if rank == 0:
            with torch.no_grad():
                right = network(test_images / 255).argmax(dim=1) == test_labels
            print(
                f"epoch {epoch}: loss {total / ranks / len(batches):.4f}, "
                f"test accuracy {right.float().mean():.4f}, {seconds:.1f} s"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
