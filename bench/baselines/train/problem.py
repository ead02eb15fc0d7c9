"""The training problem, as the launcher leaves it in its folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

# One row an output: its weights, and then its bias.
Weights = NDArray[np.float64]


class Problem:
    """`x` is a float32 array or CSR matrix, and `y` holds values or the numbers of classes."""

    def __init__(self, folder: Path) -> None:
        dataset = json.loads((folder / "problem.json").read_text())
        self.family: str = dataset["model"]
        self.l2: float = dataset["l2"]
        self.rows: int = dataset["rows"]
        self.features: int = dataset["features"]
        self.outputs: int = dataset["outputs"]
        self.dense: bool = dataset["dense"]
        self.y: NDArray[np.float64] = np.fromfile(folder / "targets", np.float64)
        values = np.fromfile(folder / "values", np.float32)
        shape = (self.rows, self.features)
        if self.dense:
            self.x: Any = values.reshape(shape)
        else:
            indices = np.fromfile(folder / "indices", np.int32)
            offsets = np.fromfile(folder / "offsets", np.int64)
            self.x = sparse.csr_matrix((values, indices, offsets), shape)

    @property
    def cost(self) -> float:
        """The C at which `C * sum(loss) + |w|^2 / 2` has our minimum."""
        return 1 / (self.l2 * self.rows)

    def objective(self, weights: Weights) -> float:
        """Only guides tuning. The launcher scores the weights that are reported."""
        w, bias, y = weights[:, :-1], weights[:, -1], self.y
        with np.errstate(all="ignore"):
            scores = self.x @ w.T.astype(np.float32) + bias
            z = scores[:, 0]
            if self.family == "softmax":
                own = scores[np.arange(self.rows), y.astype(int)]
                loss = special.logsumexp(scores, axis=1) - own
            elif self.family == "logistic":
                loss = np.logaddexp(0, (1 - 2 * y) * z)
            elif self.family == "svm":
                loss = np.maximum(0, 1 - (2 * y - 1) * z) ** 2
            elif self.family == "linear":
                loss = (y - z) ** 2 / 2
            else:
                loss = np.exp(z) - y * z
            total = float(loss.mean() + self.l2 / 2 * np.sum(w * w))
        return total if np.isfinite(total) else float("inf")
