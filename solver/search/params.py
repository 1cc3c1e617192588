"""The search's tuning constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchParams:
    """Each field says what it is for. The values were tuned on `benchmarks/solver_cases.py`.

    They trade time against the value found and the gap proven. None can make a bound invalid.
    """

    # Stopping. Effort counts scores touched, not seconds, so that results do not depend on the machine.
    gap_tolerance: float = 1e-5
    """A proven relative gap this small ends the search."""
    floor_tolerance_share: float = 0.1
    """The part of that tolerance kept for the shortlist's floors, which can overstate a set's value."""
    min_effort: int = 100_000_000
    """The effort allowed on any shortlist, so that small problems get many restarts."""
    effort_per_entry: int = 60
    """The effort allowed for each entry of a larger shortlist, since a sweep's cost grows with them."""
    max_effort_halvings: int = 2
    """Each further shortlist starts from the best set so far, and gets half the effort, this many times."""
    settled_effort_halvings: int = 4
    """With `min_gain`, restarts get this much less: they seldom find a set that pays for its changes."""
    greedy_effort: int = 50_000_000
    """Caps the greedy start, which with wide windows would rescan most of the matrix for each item."""
    correction_effort: int = 1_000_000_000
    """Caps the descent between two passes of `solve_blocks`, whose sample is a very large problem."""
    rounding_gain: float = 1e-11
    """A swap must gain this share of the rows' summed top scores. Less may be rounding error, and cycle."""

    # The shortlist.
    max_unpruned_scores: int = 20_000
    """A matrix this small is listed whole, so that it never needs a second shortlist."""
    floor_margin: int = 4
    floor_margin_per_sqrt_w: int = 3
    """A row's first floor is its score of rank W + 4 + 3·√W in the top K. A deeper floor lists more scores,
    and a shallower one more often ends up inside a window, which costs another shortlist."""
    settled_margin_share: float = 0.4
    """With `min_gain` the floors are set under the start, which is nearly the answer, so less margin does."""
    floor_depth_growth: float = 1.5
    """Where a floor did end up inside a window, the next one is this many times as deep."""
    max_shortlists: int = 8
    """Caps those repeats, each of which is a pass over the whole matrix."""

    # The Frank-Wolfe steps that lower the bound.
    bound_iterations: int = 30
    """Each reads the shortlist once. They end early when the gap closes."""
    chain_iterations: tuple[int, ...] = (0, 2, 6, 14)
    """Overlapping quotas block single swaps where a chain of them would gain. After these iterations, the
    search descends from the set with the highest g_j, which makes such chains."""
    step_size_offset: int = 10
    """Iteration i has step size 2 / (i + offset). The usual offset of 2 would discard the starting set."""
    threshold_smoothing: float = 0.2
    """A threshold averages the scores this many ranks either side of the window's edge, so that it moves
    continuously with the fractional solution. Below 0.5."""
    threshold_step: float = 0.5
    """How far a threshold moves towards that average in one iteration, which damps oscillation."""

    # Restarts, which perturb the objective with a random bonus for each item (the noising method).
    patience: int = 25
    """Restarts without a better set that end the search. On some problems the gap never closes."""
    noisy_sweeps: int = 10
    final_noise: float = 0.2
    """The noise falls linearly to this share of its first level, so the set settles before the descent."""
    initial_noise: float = 0.1
    """As a share of a member's mean removal loss, or of the gap per member, so it has the scores' scale."""
    target_swaps_per_member: float = 3.5
    noise_adaptation: float = 1.2
    """After each restart the noise is multiplied or divided by this factor, towards that many swaps."""
    rounding_effort: int = 20_000
    """The effort, for each item, of finding a random set under overlapping quotas by an integer programme."""
    max_budget_penalty: float = 2.0
    """A restart charges costs at a random multiple of the budget's Lagrange multiplier, up to this one.
    That frees some budget, which the descent spends afresh."""


PARAMS = SearchParams()
