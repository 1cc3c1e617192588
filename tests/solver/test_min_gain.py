import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.solver_cases import long_tail
from combk.solver import Quota, Rules, solve
from combk.solver.search import shortlist
from combk.solver.search.params import SearchParams
from tests.solver.brute import STYLES, allowed_sets, draw_case, draw_rules, value_of
from tests.solver.test_brute_force import cases, seeds

# From the start 0, 1, 2, an average item is worth 10. Item 3 gains 3 in place of 0, and item 4 gains 1 more.
ROW = np.array([[9.0, 10.0, 11.0, 12.0, 11.0]])


@pytest.mark.parametrize("method", ["rnhs", "topk"])
@pytest.mark.parametrize(("min_gain", "items"), [(0.09, [2, 3, 4]), (0.11, [1, 2, 3]), (0.31, [0, 1, 2])])
def test_a_swap_is_made_only_for_that_share_of_an_average_item(method, min_gain, items):
    result = solve(ROW, 3, 3, start=[0, 1, 2], min_gain=min_gain, method=method)
    assert sorted(result.items) == items
    assert result.value == ROW[0, items].sum()
    assert result.gap == pytest.approx(1 - result.value / 34, abs=1e-8)


@pytest.mark.parametrize(
    ("rules", "items"),
    [
        (Rules(banned=[1]), [0, 2, 3]),
        (Rules(pinned=[4]), [1, 2, 4]),
        (Rules(quotas=[Quota("brand", [1, 2], maximum=1)]), [0, 2, 3]),
    ],
)
def test_a_rule_forces_just_the_swaps_that_it_needs(rules, items):
    assert sorted(solve(ROW, 3, 3, start=[0, 1, 2], min_gain=1, rules=rules).items) == items


def test_an_item_that_no_window_shows_keeps_its_place():
    assert sorted(solve(ROW, 3, 1, start=[0, 3], min_gain=0.01).items) == [0, 2, 3]


def test_without_a_start_there_is_nothing_to_keep():
    result = solve(ROW, 3, 3, min_gain=1)
    assert (sorted(result.items), result.stopped) == ([2, 3, 4], "gap")


def test_another_sample_of_users_changes_few_items_and_the_gap_covers_the_loss():
    preferences, _ = long_tail(1200, 600, 0)
    start = solve(preferences[:1000], 200, 20).items
    free, kept = (solve(preferences[200:], 200, 20, start=start, min_gain=each) for each in (0, 0.05))
    assert 3 * len(set(kept.items) - set(start)) < len(set(free.items) - set(start))
    assert 0.999 * free.value < kept.value < free.value <= kept.upper_bound
    assert kept.stopped == "min_gain"


@pytest.mark.parametrize("pruned", [False, True])
@cases(200)
@given(seed=seeds, style=st.sampled_from(STYLES), with_rules=st.booleans(), weighted=st.booleans())
def test_each_change_pays_and_the_bound_is_on_the_free_optimum(pruned, seed, style, with_rules, weighted):
    preferences, k, w, sizes, positions = draw_case(seed, style, weighted)
    rules = draw_rules(seed, preferences.shape[1], k) if with_rules else Rules()
    if not (allowed := allowed_sets(preferences.shape[1], k, rules)):
        return
    values = {chosen: value_of(preferences, chosen, w, sizes, rules, positions) for chosen in allowed}
    start, min_gain = allowed[seed % len(allowed)], [0.01, 0.1, 0.5][seed % 3]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortlist, "PARAMS", SearchParams(max_unpruned_scores=0 if pruned else 20_000))
        result = solve(
            preferences, k, w, sizes=sizes, positions=positions, rules=rules, start=start, min_gain=min_gain
        )
    found, optimum = frozenset(result.items.tolist()), max(values.values())
    fee, rounding = min_gain * abs(values[start]) / k, 1e-6 * max(map(abs, values.values()))
    net = {chosen: value - fee * len(chosen - start) for chosen, value in values.items()}
    assert result.value == pytest.approx(values[found], rel=1e-12)
    assert result.upper_bound >= optimum - 1e-12 * abs(optimum)
    assert net[found] >= net[start] - rounding
    clipping = fee / 5 if pruned else 0  # the floors may overstate each of two sets by a tenth of a fee
    assert net[found] >= max(net[each] for each in allowed if len(each - found) <= 1) - rounding - clipping


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"min_gain": -0.1}, "min_gain is -0.1"),
        ({"min_gain": 5}, "min_gain is 5: pass a share"),
        ({"min_gain": np.nan}, "min_gain is nan"),
        ({"min_gain": 0.1, "method": "exact"}, "method 'exact' has no start"),
    ],
)
def test_a_bad_min_gain_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        solve(ROW, 3, 3, start=[0], **change)
