"""Every method against enumeration, with and without rules and position weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from combk.solver import METHODS, Rules, RulesError, best_swaps, largest_k, objective, solve
from combk.solver.bound import dual_terms, frank_wolfe
from combk.solver.linear import maximise_linear
from combk.solver.problem import make_problem
from combk.solver.search import shortlist
from combk.solver.search.params import SearchParams
from tests.solver.brute import STYLES, allowed_sets, draw_case, draw_rules, value_of

seeds = st.integers(0, 2**32)


def cases(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def check(seed, style, with_rules, weighted, method):
    preferences, k, w, sizes, positions = draw_case(seed, style, weighted)
    items = preferences.shape[1]
    rules = draw_rules(seed, items, k) if with_rules else Rules()
    start = np.random.default_rng(seed).permutation(items)[: seed % 4]
    allowed = allowed_sets(items, k, rules)
    if not allowed:
        with pytest.raises(RulesError):
            solve(preferences, k, w, sizes=sizes, positions=positions, rules=rules, method=method)
        return
    optimum = max(value_of(preferences, chosen, w, sizes, rules, positions) for chosen in allowed)
    result = solve(
        preferences, k, w, sizes=sizes, positions=positions, rules=rules, method=method, start=start
    )

    assert len(result.items) == k
    assert frozenset(result.items.tolist()) in allowed
    assert result.value == pytest.approx(
        value_of(preferences, result.items, w, sizes, rules, positions), rel=1e-12, abs=0
    )
    if rules.values is None:
        assert objective(preferences, result.items, w, sizes, positions=positions) == result.value
    assert result.upper_bound >= optimum - 1e-12 * abs(optimum)
    if method in ("rnhs", "exact"):
        assert result.value >= optimum - (1e-3 if method == "rnhs" else 1e-6) * abs(optimum)
    if result.stopped == "gap":
        assert result.gap <= 1e-5


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("with_rules", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@cases(100)
@given(seed=seeds)
def test_the_default_is_feasible_near_optimal_and_bounded(style, with_rules, weighted, seed):
    check(seed, style, with_rules, weighted, "rnhs")


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("weighted", [False, True])
@cases(120)
@given(seed=seeds, style=st.sampled_from(STYLES), with_rules=st.booleans())
def test_the_other_methods_are_feasible_and_bounded(method, seed, style, with_rules, weighted):
    check(seed, style, with_rules, weighted, method)


@pytest.mark.parametrize("method", ["rnhs", "exact"])
@pytest.mark.parametrize("weighted", [False, True])
@cases(150)
@given(seed=seeds, style=st.sampled_from(STYLES), with_rules=st.booleans())
def test_the_floors_of_large_problems_lose_nothing(method, seed, style, with_rules, weighted):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortlist, "PARAMS", SearchParams(max_unpruned_scores=0))
        check(seed, style, with_rules, weighted, method)


@pytest.mark.parametrize("weighted", [False, True])
@cases(100)
@given(seed=seeds, style=st.sampled_from(STYLES), with_rules=st.booleans())
def test_top_k_has_the_highest_total_that_the_rules_allow(seed, style, with_rules, weighted):
    preferences, k, w, sizes, positions = draw_case(seed, style, weighted)
    rules = draw_rules(seed, preferences.shape[1], k) if with_rules else Rules()
    if allowed := allowed_sets(preferences.shape[1], k, rules):
        items = solve(preferences, k, w, sizes=sizes, positions=positions, rules=rules, method="topk").items
        highest = max(value_of(preferences, chosen, k, sizes, rules) for chosen in allowed)
        assert value_of(preferences, items, k, sizes, rules) == pytest.approx(highest, rel=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
@cases(150)
@given(seed=seeds, style=st.sampled_from(STYLES), with_rules=st.booleans())
def test_best_swaps_match_trying_every_swap(seed, style, with_rules, weighted):
    preferences, k, w, sizes, positions = draw_case(seed, style, weighted)
    items = preferences.shape[1]
    rules = draw_rules(seed, items, k) if with_rules else Rules()
    if not (allowed := allowed_sets(items, k, rules)):
        return
    chosen = allowed[seed % len(allowed)]
    value = value_of(preferences, chosen, w, sizes, rules, positions)
    neighbours = {
        other ^ chosen: value_of(preferences, other, w, sizes, rules, positions) - value
        for other in allowed
        if len(other - chosen) == 1
    }
    gains, partners = best_swaps(preferences, list(chosen), w, sizes=sizes, positions=positions, rules=rules)
    tolerance = 1e-9 * value_of(np.abs(preferences), range(items), items, sizes, rules)
    tolerance *= 1 if positions is None else positions[0]
    for item in range(items):
        options = [gain for pair, gain in neighbours.items() if item in pair]
        if options:
            assert gains[item] == pytest.approx(max(options), abs=tolerance)
            assert gains[item] == pytest.approx(neighbours[frozenset((item, partners[item]))], abs=tolerance)
        else:
            assert np.isnan(gains[item])
            assert partners[item] == -1


@pytest.mark.parametrize("weighted", [False, True])
@cases(100)
@given(seed=seeds, style=st.sampled_from(STYLES), with_rules=st.booleans())
def test_the_bounds_from_any_set_are_valid(seed, style, with_rules, weighted):
    """`solve` raises its bound to the value that it found, which would hide a bound that is too low."""
    preferences, k, w, sizes, positions = draw_case(seed, style, weighted)
    rules = draw_rules(seed, preferences.shape[1], k) if with_rules else Rules()
    if not (allowed := allowed_sets(preferences.shape[1], k, rules)):
        return
    values = [value_of(preferences, chosen, w, sizes, rules, positions) for chosen in allowed]
    start = np.array(sorted(allowed[seed % len(allowed)]))
    problem = make_problem(preferences, k, w, sizes, positions, rules)
    rounding = 1e-12 * sizes.sum() * np.abs(problem.scores).max() * problem.positions.weights.sum()

    constant, gains = dual_terms(problem.scores, problem.sizes, start, problem.positions)
    assert constant + gains[start].sum() == pytest.approx(values[seed % len(allowed)], abs=rounding)
    assert constant + maximise_linear(problem.constraints, gains).bound >= max(values) - rounding
    unpruned = shortlist.build_shortlist(problem, problem.scores.min(axis=1).astype(float))
    relaxations = frank_wolfe(problem, unpruned, start, np.zeros(preferences.shape[1]))
    assert min(each.bound for each in relaxations) >= max(values) - rounding


@cases(300)
@given(seed=seeds, items=st.integers(2, 9), k=st.integers(1, 9), previous_size=st.integers(1, 9))
def test_largest_k_matches_trying_every_size(seed, items, k, previous_size):
    rules = draw_rules(seed, items, min(previous_size, items))
    if sizes := [size for size in range(k + 1) if allowed_sets(items, size, rules)]:
        assert largest_k(rules, items, k) == max(sizes)
    else:
        with pytest.raises(RulesError):
            largest_k(rules, items, k)
