"""AllReduce and its kin through a wiresum switch.

with wiresum.Group() as group:
    x = numpy.full(8, group.rank, numpy.int32)
    group.allreduce(x)

`wiresum.estimators` needs scikit-learn and `wiresum.torch` needs PyTorch, so neither is imported.
"""

from ._errors import Error, UsageError
from ._native import Group, __version__

__all__ = ["Error", "Group", "UsageError", "__version__"]
