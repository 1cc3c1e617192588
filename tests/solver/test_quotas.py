import numpy as np
import pytest

from benchmarks.solver_cases import brands_and_colours, long_tail
from combk.solver import METHODS, Quota, Rules, RulesError, largest_k, solve

FALLING = np.array([[6.0, 5.0, 4.0, 3.0, 2.0, 1.0]])
# Each pair shares an item with the other two, so split items would fit where whole ones do not.
TRIANGLE = [Quota(name, items, maximum=1) for name, items in (("ab", [0, 1]), ("bc", [1, 2]), ("ac", [0, 2]))]


@pytest.mark.parametrize("method", METHODS)
def test_a_brand_a_colour_and_a_category_hold_at_once(method):
    quotas = [Quota("acme", [0, 1], maximum=1), Quota("red", {0, 2, 3}, maximum=1)]
    rules = Rules(quotas=quotas, categories=[None, None, None, "toys", None, None], minimum={"toys": 1})
    assert sorted(solve(FALLING, 3, 3, rules=rules, method=method).items) == [1, 3, 4]


def test_a_clash_names_its_quotas_and_no_others():
    quotas = [*TRIANGLE, Quota("roomy", [3, 4], maximum=2), Quota("wanted", [0, 1, 2], minimum=2)]
    with pytest.raises(RulesError) as caught:
        solve(FALLING, 3, 1, rules=Rules(quotas=quotas))
    assert str(caught.value) == (
        "these rules cannot hold together: k = 3, ab (at most 1 of its 2 items), "
        "bc (at most 1 of its 2 items), ac (at most 1 of its 2 items), wanted (at least 2 of its 3 items). "
        "Relax one of them"
    )


def test_a_clash_of_hundreds_of_quotas_is_told_briefly():
    quotas = [Quota(f"brand {brand}", range(brand, 3000, 1000), maximum=1) for brand in range(1000)]
    with pytest.raises(RulesError, match=r"k = 1200, brand \d+ .* and \d+ more"):
        solve(np.ones((1, 3000)), 1200, 1, rules=Rules(quotas=quotas))


def test_thousands_of_crossing_quotas_hold_with_a_proven_gap():
    preferences, sizes = long_tail(300, 5000, 0)
    quotas = brands_and_colours(5000, 200, 0)
    result = solve(preferences, 200, 20, sizes=sizes, rules=Rules(quotas=quotas))
    free = solve(preferences, 200, 20, sizes=sizes)
    assert all(np.isin(quota.items, result.items).sum() <= quota.maximum for quota in quotas)
    assert result.gap <= 1e-3
    assert result.upper_bound < 0.995 * free.value


@pytest.mark.parametrize(
    ("rules", "size"),
    [
        (Rules(), 5),
        (Rules(quotas=TRIANGLE), 4),
        (Rules(quotas=TRIANGLE, banned=[4, 5], pinned=[1]), 2),
        (Rules(banned=range(6)), 0),
        (Rules(costs=np.ones(6), budget=3.5), 3),
    ],
)
def test_largest_k(rules, size):
    assert largest_k(rules, 6, 5) == size


def test_quotas_too_tangled_to_prove_still_give_a_size_that_solves():
    """One item for each value of three fields is three-dimensional matching."""
    rng = np.random.default_rng(0)
    fields = rng.integers(100, size=(3, 400))
    rules = Rules(quotas=[Quota("", np.flatnonzero(f == each), 0, 1) for f in fields for each in range(100)])
    size = largest_k(rules, 400, 200)
    items = solve(rng.random((5, 400)), size, 3, rules=rules, method="topk").items
    assert 60 <= size <= 100
    assert all(len(set(field[items])) == size for field in fields)


def test_largest_k_of_no_items():
    assert largest_k(Rules(), 0, 5) == 0


def test_largest_k_names_what_clashes_at_every_size_and_not_what_only_shrinks_the_set():
    with pytest.raises(RulesError, match=r"k = 5, pinned \(2 of them\), bc [^,]*\. Relax"):
        largest_k(Rules(quotas=TRIANGLE, banned=[3, 4, 5], pinned=[1, 2]), 6, 5)


@pytest.mark.parametrize(
    ("quota", "message"),
    [
        (Quota("red", [6]), "quota 'red' holds 6"),
        (Quota("red", ["sku1"]), "quota 'red' .* pass a list of column indices"),
        (Quota("red", [1], -1), "the minimum of quota 'red' is -1"),
        (Quota("red", [1], 0, 1.5), "the maximum of quota 'red' is 1.5"),
        (("red", [1], 0, 1), r"quotas holds .* pass Quota\("),
    ],
)
def test_a_malformed_quota_is_named(quota, message):
    with pytest.raises(ValueError, match=message):
        solve(FALLING, 3, 3, rules=Rules(quotas=[quota]))
