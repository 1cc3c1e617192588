"""What overlapping quotas allow of a swap. Searches that have none never call these loops."""

import numpy as np

from ..arrays import Floats, Indices
from ..constraints import Quotas
from ..jit import kernel


@kernel
def quota_usage(quotas: Quotas, members: Indices, losses: Floats, bonus: Floats) -> tuple[Indices, Floats]:
    """The members in each quota, and in each full one the lowest removal loss plus bonus (or else -inf)."""
    starts, numbers, _, maximum = quotas
    counts, min_loss = np.zeros(len(maximum), np.int64), np.full(len(maximum), np.inf)
    for member in members:
        for place in range(starts[member], starts[member + 1]):
            counts[numbers[place]] += 1
            min_loss[numbers[place]] = min(min_loss[numbers[place]], losses[member] + bonus[member])
    for quota in range(len(maximum)):
        if counts[quota] < maximum[quota]:
            min_loss[quota] = -np.inf
    return counts, min_loss


@kernel
def rule_out_swaps(quotas: Quotas, counts: Indices, members: Indices, item: int, gains: Floats) -> int:
    """Set gains[slot] to -inf where a quota forbids `item` to replace that member. Returns the effort.

    The member must be in each of the item's full quotas, and the item in each of the member's bare ones.
    """
    starts, numbers, minimum, maximum = quotas
    shared, full, work = np.zeros(len(counts), np.bool_), 0, len(members)
    for place in range(starts[item], starts[item + 1]):
        shared[numbers[place]] = True
        full += counts[numbers[place]] >= maximum[numbers[place]]
    for slot in range(len(members)):
        if gains[slot] == -np.inf:
            continue
        broken = full
        for place in range(starts[members[slot]], starts[members[slot] + 1]):
            quota = numbers[place]
            if shared[quota]:
                broken -= counts[quota] >= maximum[quota]
            else:
                broken += counts[quota] <= minimum[quota]
            work += 1
        if broken:
            gains[slot] = -np.inf
    return work
