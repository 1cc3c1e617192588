import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.solver_cases import every_rule, long_tail, uniform
from combk.solver import METHODS, ctr_top_k, objective, solve, top_windows
from combk.solver.linear import argsort_descending
from tests.solver.brute import value_of

# Like the paper's Figure 2: the two items that both users like a little have the highest totals.
TWO_USERS = np.array([[0.9, 0.1, 0.6, 0.5], [0.1, 0.9, 0.5, 0.6]])


@pytest.fixture(scope="module")
def long_tailed():
    return long_tail(700, 4000, 0)


def test_comb_k_beats_top_k_on_two_users():
    top, comb = solve(TWO_USERS, 2, 1, method="topk"), solve(TWO_USERS, 2, 1)
    assert (top.items.tolist(), top.value) == ([2, 3], pytest.approx(1.2))
    assert (comb.items.tolist(), comb.value) == ([0, 1], pytest.approx(1.8))
    assert comb.windows.tolist() == [[0], [1]]
    assert comb.stopped == "gap"
    assert top.gap == pytest.approx(1 - top.value / top.upper_bound)


def test_a_larger_group_has_more_votes():
    assert solve(TWO_USERS, 1, 1, sizes=[1, 10]).items.tolist() == [1]
    assert objective(TWO_USERS, [1, 2], 1, sizes=[1, 10]) == pytest.approx(0.6 + 9)


def test_ctr_top_k_ranks_by_rate():
    assert ctr_top_k([50, 3, 0, 6, 1], [1000, 10, 0, 20, 2], 4).tolist() == [4, 1, 3, 0]


def test_argsort_descending_equals_a_stable_sort():
    rng = np.random.default_rng(0)
    close = 1 + rng.integers(0, 9, 50) * np.finfo(float).eps
    weights = rng.permutation(
        np.concatenate([close, -close, rng.normal(size=50), [0.0, -0.0, 5e-324, -1e300] * 3])
    )
    assert np.array_equal(argsort_descending(weights), np.argsort(-weights, kind="stable"))


def test_the_papers_search_looks_no_further_than_rank_2k():
    preferences = np.array([[1.0, 0.9, 0.8, 0.7, 0.0], [0.0, 0.0, 0.1, 0.0, 0.6]])
    assert solve(preferences, 2, 1, method="rnhs-paper").items.tolist() == [0, 2]
    assert solve(preferences, 2, 1).items.tolist() == [0, 4]


def test_the_papers_search_ends_where_no_swap_with_its_candidates_gains():
    preferences, k, w = uniform(192, 0)
    result = solve(preferences, k, w, method="rnhs-paper")
    head, chosen = set(np.argsort(-preferences.sum(axis=0))[: 2 * k]), set(result.items)
    assert chosen < head
    swapped = (objective(preferences, chosen ^ {out, into}, w) for out in chosen for into in head - chosen)
    assert max(swapped) < result.value


def test_a_long_tail_is_solved_to_a_proven_gap(long_tailed):
    preferences, sizes = long_tailed
    ours, paper, top = (solve(preferences, 200, 20, sizes=sizes, method=name) for name in METHODS[:3])
    assert ours.gap <= 1e-4
    assert top.value < paper.value < ours.value <= min(top.upper_bound, paper.upper_bound)


def test_position_weights_can_favour_one_good_item_over_two_fair_ones():
    assert solve(TWO_USERS, 2, 2, positions=[1, 0.9]).items.tolist() == [2, 3]
    result = solve(TWO_USERS, 2, 2, positions=[1, 0.1])
    assert (result.items.tolist(), result.value) == ([0, 1], pytest.approx(1.82))
    assert result.windows.tolist() == [[0, 1], [1, 0]]


def test_smooth_position_weights_are_solved_to_a_proven_gap(long_tailed):
    preferences, sizes = long_tailed
    positions = 0.8 ** np.arange(20)
    result = solve(preferences, 100, 20, sizes=sizes, positions=positions)
    unweighted = solve(preferences, 100, 20, sizes=sizes).items
    assert result.value == pytest.approx(value_of(preferences, result.items, 20, sizes, None, positions))
    assert result.value > 1.001 * value_of(preferences, unweighted, 20, sizes, None, positions)
    assert result.gap <= 1e-4


def test_positions_of_weight_zero_act_as_a_shorter_window_but_are_still_filled(long_tailed):
    preferences, sizes = long_tailed
    result = solve(preferences, 50, 5, sizes=sizes, positions=[2, 2, 0, 0, 0])
    assert result.value == pytest.approx(2 * solve(preferences, 50, 2, sizes=sizes).value, rel=1e-4)
    assert np.array_equal(result.windows[:, :3], top_windows(preferences[:, result.items], 3))


def test_every_rule_at_once_holds_at_scale(long_tailed):
    preferences, sizes = long_tailed
    rules = every_rule(preferences, sizes, 200, 20, 0)
    result = solve(preferences, 200, 20, sizes=sizes, rules=rules)
    chosen, held = set(result.items), np.bincount(rules.categories[result.items], minlength=40)
    assert set(rules.pinned) - set(rules.banned) <= chosen
    assert not chosen & set(rules.banned)
    assert all(held[label] >= count for label, count in rules.minimum.items())
    assert all(held[label] <= count for label, count in rules.maximum.items())
    assert rules.costs[result.items].sum() <= rules.budget
    assert len(chosen - set(rules.previous)) == rules.max_changes
    assert result.gap <= 5e-3


def test_items_are_in_order_of_what_they_deliver_and_windows_point_into_them(long_tailed):
    preferences, sizes = long_tailed
    result = solve(preferences, 50, 5, sizes=sizes)
    seen = np.take_along_axis(preferences[:, result.items], result.windows, axis=1)
    assert np.array_equal(seen, -np.sort(-preferences[:, result.items], axis=1)[:, :5])
    delivered = np.bincount(result.windows.ravel(), (seen * sizes[:, None]).ravel(), 50)
    assert np.all(np.diff(delivered) <= 0)
    assert delivered.sum() == pytest.approx(result.value)


def test_the_result_is_the_same_on_any_number_of_cores_and_from_any_thread(long_tailed, monkeypatch):
    preferences, sizes = long_tailed

    def outcome(_=None):
        result = solve(preferences, 60, 3, sizes=sizes)
        return result.items.tolist(), result.value, result.upper_bound

    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(outcome, range(3)))
    for cores in (1, 5):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        outcomes.append(outcome())
    assert outcomes == outcomes[:1] * 5


@pytest.mark.parametrize("scale", [1e-40, 1e40])
def test_the_scale_of_the_scores_changes_nothing(scale):
    preferences, k, w = uniform(48, 0)
    assert np.array_equal(solve(preferences * scale, k, w).items, solve(preferences, k, w).items)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("level", [0.0, 0.25, -1.0])
def test_equal_scores_give_k_distinct_items(method, level):
    result = solve(np.full((7, 30), level), 5, 2, method=method)
    assert len(set(result.items)) == 5
    assert np.array_equal(result.items, solve(np.full((7, 30), level), 5, 2, method=method).items)
    assert (result.value, result.gap) == (14 * level, 0)


@pytest.mark.parametrize("method", ["rnhs", "exact"])
def test_scores_too_far_apart_for_float64_claim_no_proof(method):
    masked = -3.4e38
    result = solve(
        [[0.9, 0.1, masked, 0.2], [0.1, 0.9, masked, 0.3], [masked, 0.1, 0.7, 0.1]], 2, 1, method=method
    )
    assert result.upper_bound >= 1.9
    assert result.stopped != "gap" or result.value == pytest.approx(1.9)


def test_a_full_window_makes_top_k_optimal(long_tailed):
    preferences, sizes = long_tailed
    result = solve(preferences, 30, 30, sizes=sizes)
    assert result.items.tolist() == np.argsort(-(sizes @ preferences))[:30].tolist()
    assert result.windows.shape == (700, 30)
    assert result.gap < 1e-8


def test_k_may_be_every_column(long_tailed):
    result = solve(long_tailed[0][:, :60], 60, 7)
    assert sorted(result.items) == list(range(60))
    assert result.gap < 1e-8


def test_slots_that_no_window_shows_go_to_the_highest_totals():
    preferences = np.array([[0.1, 0.2, 0.3, 0.4, 0.9]])
    assert solve(preferences, 3, 1, start=[0, 1, 4]).items.tolist() == [4, 3, 2]


def test_a_warm_start_settles_ties_so_the_set_does_not_churn():
    preferences = np.array([[1.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 1.0]])
    assert solve(preferences, 2, 1).items.tolist() == [0, 2]
    assert solve(preferences, 2, 1, start=[3]).items.tolist() == [0, 3]
    assert solve(preferences, 2, 1, start=[3, 1, 0]).items.tolist() == [1, 3]


@pytest.mark.parametrize("method", ["rnhs", "rnhs-paper", "exact"])
def test_an_expired_time_limit_still_gives_a_set_and_a_bound(method):
    preferences, k, w = uniform(96, 0)
    result = solve(preferences, k, w, method=method, time_limit=1e-9)
    assert (result.stopped, len(set(result.items))) == ("time_limit", k)
    assert solve(preferences, k, w).value <= result.upper_bound < np.inf


def test_the_callers_arrays_may_be_of_any_layout_and_are_left_alone():
    preferences = np.random.default_rng(0).integers(0, 50, (20, 30))
    expected = solve(preferences.astype(float), 6, 2).items
    frozen = preferences.astype(np.float32)
    frozen.flags.writeable = False
    for given in (preferences.tolist(), np.asfortranarray(preferences), preferences.astype(">f4"), frozen):
        assert np.array_equal(solve(given, 6, 2).items, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"preferences": [[1, 2, np.nan]]}, r"preferences\[0, 2\] is nan"),
        ({"preferences": [[1, 2], [-np.inf, 1]], "sizes": [1, 0]}, r"preferences\[1, 0\] is -inf"),
        ({"preferences": [[1e308, 1], [1e308, 1]]}, "column 0 of preferences is too large"),
        ({"preferences": [[1e308, 1], [-1e308, 1]]}, "column 0 of preferences is too large"),
        ({"preferences": [1, 2, 3]}, r"preferences has shape \(3,\)"),
        ({"preferences": [["a", "b"]]}, "pass real numbers"),
        ({"preferences": np.empty((0, 4))}, "no rows"),
        ({"preferences": np.empty((3, 0))}, "only 0 items are eligible"),
        ({"sizes": [1, -2]}, r"sizes\[1\] is -2"),
        ({"sizes": [np.nan, 1]}, r"sizes\[0\] is nan"),
        ({"sizes": [1, 2, 3]}, "each of the 2 rows"),
        ({"positions": [1, 0.5]}, r"positions has shape \(2,\) .* each of the 1 positions"),
        ({"positions": ["1"]}, "positions has shape .* pass one number"),
        ({"w": 2, "positions": [0.5, 0.6]}, r"positions\[1\] is 0.6, above positions\[0\] = 0.5"),
        ({"w": 2, "positions": [1, -0.1]}, r"positions\[1\] is -0.1"),
        ({"positions": [np.nan]}, r"positions\[0\] is nan"),
        ({"w": 2, "positions": [0, 0]}, r"positions\[0\] is 0.0"),
        ({"positions": [1e300]}, r"positions\[0\] is 1e\+300"),
        ({"w": 3}, "w is 3, but k is only 2"),
        ({"w": 0}, "w is 0"),
        ({"k": 5}, "k is 5, but only 4 items are eligible"),
        ({"k": 2.5}, "k is 2.5"),
        ({"method": "best"}, "method is 'best': choose from rnhs"),
        ({"time_limit": 0}, "time_limit is 0"),
        ({"time_limit": np.nan}, "time_limit is nan"),
        ({"seed": -1}, "seed is -1"),
        ({"start": [4]}, "start holds 4"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        solve(**{"preferences": TWO_USERS, "k": 2, "w": 1} | change)


def test_the_exact_model_refuses_what_it_cannot_hold(monkeypatch):
    monkeypatch.setattr("combk.solver.exact.MAX_VARIABLES", 100)
    with pytest.raises(ValueError, match="above the limit of 100: use 'rnhs'"):
        solve(*uniform(24, 0), method="exact")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("w", [1, 2, 7, 64, 300])
def test_top_windows_equal_a_stable_sort(dtype, w):
    scores = np.random.default_rng(w).integers(-20, 20, (4000, 300)).astype(dtype)
    scores[scores < -10] = -np.inf
    scores[0], scores[1, ::2] = 0.0, -0.0
    assert np.array_equal(top_windows(scores, w), np.argsort(-scores, axis=1, kind="stable")[:, :w])


def test_top_windows_of_no_rows_nan_and_too_few_columns():
    assert top_windows(np.empty((0, 5)), 2).shape == (0, 2)
    with pytest.raises(ValueError, match="NaN"):
        top_windows([[3.0, np.nan, 1.0]], 1)
    with pytest.raises(ValueError, match="only 2 columns"):
        top_windows([[1.0, 2.0]], 3)


def test_solving_imports_neither_or_tools_nor_torch():
    code = (
        "import sys; from combk.solver import solve; solve([[1.0, 2.0]], 1, 1);"
        "print({'ortools', 'torch', 'combk.models', 'combk.streams', 'combk.ops'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
