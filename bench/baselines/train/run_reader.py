"""Times scikit-learn's reader on a LIBSVM file: `run_reader.py FOLDER FILE`."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

if __name__ == "__main__":
    began = time.perf_counter()
    x, _ = load_svmlight_file(sys.argv[2], dtype=np.float32)
    fields = {
        "seconds": time.perf_counter() - began,
        "rows": x.shape[0],
        "nonzeros": int(np.count_nonzero(x.data)),
    }
    (Path(sys.argv[1]) / "response.json").write_text(json.dumps(fields))
