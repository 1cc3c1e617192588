"""`python -m benchmarks.promotions [true-rates | learnt | shares | sell-out | shelves]...`"""

import sys

from benchmarks import results
from benchmarks.promotions import closed_loop, sell_out, shelves, true_rates

PARTS = {
    "true-rates": ("Revenue with true rates, over the best plan in hindsight", true_rates.measure),
    "learnt": ("Revenue with learnt rates", closed_loop.pacing),
    "shares": ("Promised shares in closed loop", closed_loop.shares),
    "sell-out": ("Seconds from the last order until no window holds the item", sell_out.measure),
    "shelves": ("CPU seconds for one round of selection", shelves.measure),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"there is no part {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        title, measure = PARTS[name]
        results.show(f"{title} (simulated)", rows := measure())
        results.save("promotions", results.stored("promotions") | {name: rows})
