"""Has numba compile the solver's kernels, in a process of its own, while the demo's first days are folded."""

import numpy as np

from ....solver import Quota, Rules, solve

if __name__ == "__main__":
    scores = np.random.default_rng(0).random((60, 80), np.float32)
    solve(scores, 12, 3, sizes=np.ones(60), rules=Rules(quotas=[Quota("some", np.arange(40), maximum=4)]))
