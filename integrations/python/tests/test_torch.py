"""The PyTorch backend, under real launchers. The ranks' scripts are in ranks/."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import TIMEOUT, needs, on_switchml, output

pytestmark = pytest.mark.torch
HERE = Path(__file__).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def test_ddp_under_torchrun_follows_gloo_with_the_same_weights_on_all_ranks(
    start, switch, tmp_path
):
    before = switch.completed()
    command = [*TORCHRUN, "--nproc-per-node=2", HERE / "ranks/ddp.py", tmp_path]
    output(start(*command, WIRESUM_SWITCH=switch.address, GLOO_SOCKET_IFNAME="lo"))
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    # Five of the six runs send 11,000 gradients in each of 30 steps. A packet holds under 2,500.
    assert switch.completed() - before > 5 * 30 * 4
    for way, first in ranks[0]["wiresum"].items():
        assert first["weights"] == ranks[1]["wiresum"][way]["weights"], way
        assert first["losses"][-1] < first["losses"][0] / 2, way
        for rank in ranks:
            ours, gloos = (rank[backend][way]["losses"] for backend in ("wiresum", "gloo"))
            np.testing.assert_allclose(ours, gloos, atol=1e-3, rtol=0, err_msg=way)


@pytest.mark.parametrize("options", ["--loss 0.01", "--engine dpdk --transport dpdk"])
def test_every_call_under_wiresum_run(start, options):
    lab = ["wiresum", "run", "-n", 3, *options.split(), "--"]
    # Without autoloading, the script's own import has to register the backend.
    run = start(
        *lab, sys.executable, HERE / "ranks/collectives.py", TORCH_DEVICE_BACKEND_AUTOLOAD=0
    )
    assert output(run) == "passed\n" * 3


def test_two_default_launches_at_once_have_jobs_of_their_own(start, switch, tmp_path):
    command = [*TORCHRUN[:3], "--nproc-per-node=2", HERE / "ranks/launch.py", tmp_path]
    # The host's name need not resolve.
    variables = {"WIRESUM_SWITCH": switch.address, "PET_LOCAL_ADDR": "127.0.0.1"}
    launches = [start(*command, number, **variables) for number in (1, 10)]
    assert [output(launch) for launch in launches] == ["2 2\n" * 2, "20 20\n" * 2]


def scaled_types(start, options, precision, *lengths):
    lab = ["wiresum", "run", "-n", 2, *options.split(), "--"]
    script = [sys.executable, HERE / "ranks/precision.py", *lengths]
    return json.loads(output(start(*lab, *script, WIRESUM_TORCH_PRECISION=precision)))


def test_block_scales_every_float_sum(start):
    assert scaled_types(start, "", "block", 4) == [["bfloat16", "float32", "float64"]]


def test_auto_block_scales_only_where_that_is_faster(start):
    assert scaled_types(start, "", "auto", 100_000) == [[]]
    scaled = scaled_types(start, "--protocol switchml", "auto", 1024, 1026)
    assert scaled == [[], ["bfloat16", "float32"]]


def test_auto_block_scales_long_sums_through_xdp(start):
    needs(os.geteuid() == 0, "root")
    scaled = scaled_types(start, "--engine xdp", "auto", 4096, 4098)
    assert scaled == [[], ["bfloat16", "float32"]]


def test_half_floats_travel_as_two_bytes(switch, monkeypatch):
    import torch
    import torch.distributed as dist

    import wiresum.torch  # noqa: F401

    def packets(dtype):
        before = switch.completed()
        dist.all_reduce(torch.ones(100_000, dtype=dtype))
        return switch.completed() - before

    monkeypatch.setenv("WIRESUM_SWITCH", switch.address)
    dist.init_process_group("wiresum", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert packets(torch.float16) == packets(torch.bfloat16) == packets(torch.int16) > 20
        assert packets(torch.int16) < 0.6 * packets(torch.float32)
    finally:
        dist.destroy_process_group()


def test_ddp_runs_on_switchml_and_further_groups_are_refused(start):
    lines, sums = on_switchml(start, 2, HERE / "ranks/switchml_ddp.py")
    assert lines == ["passed"] * 2
    assert sums > 2 * 100 * 100 / 255


def test_a_rank_that_dies_in_ddp_is_named(start, switch, tmp_path):
    variables = {
        "WIRESUM_SWITCH": switch.address,
        "WIRESUM_TIMEOUT": 2,
        "STORE": tmp_path / "store",
    }
    ranks = [start(sys.executable, HERE / "ranks/dying.py", RANK=r, **variables) for r in range(2)]
    complaint = ranks[0].communicate(timeout=TIMEOUT)[1]
    assert ranks[0].returncode == 1, complaint
    assert "rank 1 of 2 sent nothing for 2 s" in complaint


def test_a_missing_switch_or_rank_is_explained(switch, monkeypatch):
    from datetime import timedelta

    import torch.distributed as dist

    import wiresum.torch

    def begin():
        place = {"rank": 0, "world_size": 2, "timeout": timedelta(seconds=0.1)}
        dist.init_process_group("wiresum", store=dist.HashStore(), **place)

    with pytest.raises(wiresum.UsageError, match="set WIRESUM_SWITCH"):
        begin()
    monkeypatch.setenv("WIRESUM_SWITCH", switch.address)
    with pytest.raises(wiresum.Error, match="rank 1 did not make the process group"):
        begin()


def test_the_example_learns_through_xdp_with_afxdp_workers(start):
    needs(os.geteuid() == 0, "root")
    needs(Path("/usr/share/datasets/fashion-mnist").is_dir(), "dataset-fashion-mnist")
    lab = ["wiresum", "run", "-n", 2, "--engine", "xdp", "--transport", "afxdp", "--"]
    run = start(*lab, sys.executable, HERE.parent / "examples/fashion_mnist.py", "--epochs", 1)
    assert float(re.search(r"test accuracy ([\d.]+)", output(run))[1]) > 0.78


@pytest.mark.parametrize("protocol", ["native", "switchml"])
def test_the_benchmark_times_gloo_and_our_backend(start, protocol):
    baselines = ["--baseline", "gloo", "--baseline", "torch-wiresum"]
    work = ["--sizes", "32,8KiB", "--type", "f32", "--iterations", 1, "--json"]
    work += ["--protocol", protocol]
    run = start(
        "wiresum", "bench", "allreduce", "-n", 2, *baselines, *work, WIRESUM_PYTHON=sys.executable
    )
    rows = json.loads(output(run))["results"]
    assert [(row["system"], row["engine"], row["bytes"]) for row in rows] == [
        (system, engine, size)
        for size in (32, 8192)
        for system, engine in [("wiresum", "udp"), ("gloo", "none"), ("torch-wiresum", "udp")]
    ]
    assert all(row["iterations"] == 1 and row["p50_us"] > 0 for row in rows)
