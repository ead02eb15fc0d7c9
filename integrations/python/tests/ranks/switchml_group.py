"""Two ranks on a SwitchML switch, which holds one job."""

import sys

import numpy as np
import pytest

import wiresum
from wiresum.estimators import GLMRegressor

with wiresum.Group() as group:
    with pytest.raises(wiresum.Error, match="one rank of one job"):
        wiresum.Group(job="second")
    x = np.arange(50_000, dtype=np.int32) * (group.rank + 1)
    group.allreduce(x)
    np.testing.assert_array_equal(x, 3 * np.arange(50_000))
    assert not group.combines_floats_in_switch
    halves = np.arange(1000, dtype=np.float16)
    np.testing.assert_array_equal(group.reduce_scatter(halves), np.split(2 * halves, 2)[group.rank])
    floats = np.linspace(-1, 1, 1000) * (group.rank + 1)
    group.allreduce(floats, precision="block")
    np.testing.assert_allclose(floats, np.linspace(-3, 3, 1000), atol=1e-8)

# Rank 1's group would have no address in common with one of rank 0.
if group.rank == 1:
    with pytest.raises(wiresum.UsageError, match="rank 0 must be the launch's"):
        wiresum.Group(rank=0, world_size=1)

with wiresum.Group() as group:
    X, weights = np.random.default_rng(0).standard_normal((200, 4)), [1, -2, 3, 0]
    model = GLMRegressor(l2=1e-6).fit(X, X @ weights, group)
    np.testing.assert_allclose(model.coef_, weights, atol=0.01)
sys.stdout.write("passed\n")
