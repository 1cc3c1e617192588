"""Refunds take orders back, from the history and into the stock."""

from itertools import permutations

import numpy as np
import pytest

from combk.models.data.history import CLICKED, ORDER
from combk.models.data.sales import units_of
from combk.models.hashing import keys_of
from combk.streams.ingest.partition import Partition
from combk.streams.records.events import TYPES, Events
from combk.streams.serving.broadcast import Broadcast
from combk.streams.settings import DAY, Settings
from combk.streams.state.stock_levels import StockLevels
from combk.streams.state.store import Store, user_key
from combk.streams.state.users import UserStates
from tests.support.shops import START, fetches, folded, state

NAN = np.nan


def order(at, item="a", quantity=NAN, amount=NAN, id=None):
    return "order", at, item, quantity, amount, id


def refund(at, item="a", quantity=NAN, amount=NAN, id=None):
    return "refund", at, item, quantity, amount, id


def log_of(*rows):
    kinds, at, item, quantity, amount, ids = zip(*rows, strict=True)
    return Events.of(
        user=["u"] * len(rows),
        item=item,
        time=np.add(at, START),
        type=list(map(TYPES.index, kinds)),
        quantity=quantity,
        amount=amount,
        id=ids,
    )


def kept(held):
    """The orders in the history: seconds, units and amount."""
    entries = held.rows.histories.entries
    orders = entries[entries["kind"] == ORDER]
    amounts = [None if np.isnan(amount) else round(amount, 3) for amount in orders["value"].tolist()]
    return sorted(zip((orders["time"] - START).tolist(), units_of(orders).tolist(), amounts, strict=True))


def sold(held, since=-1):
    return StockLevels({}, {}, held.aggregates).sold(["a", "b"], START + since).round(3).tolist()


@pytest.fixture
def fold(tmp_path_factory):
    def fold(*rows, size=1):
        batches = fetches(log_of(*rows), size)
        partition = folded(tmp_path_factory.mktemp("state"), Settings(), batches, Broadcast())
        held = state(partition)
        partition.store.close()
        return held

    return fold


TWO_ORDERS = order(1, "a", 3, 30, "o1"), order(2, "a", 2, 16, "o2")
BASKET = order(1, "a", 3, 30, "o1"), order(1, "b", 1, 70, "o1")
CASES = {
    "by id": ([*TWO_ORDERS, refund(9, "a", 3, id="o1")], [(2, 2, 16)], [2, 0]),
    "in part": ([*TWO_ORDERS, refund(9, "a", 1, id="o1")], [(1, 2, 20), (2, 2, 16)], [4, 0]),
    "less a fee": ([*TWO_ORDERS, refund(9, "a", 1, 7, "o1")], [(1, 2, 23), (2, 2, 16)], [4, 0]),
    "more than the order": ([*TWO_ORDERS, refund(9, "a", 9, id="o2")], [(1, 3, 30)], [3, 0]),
    "by item, the latest first": ([*TWO_ORDERS, refund(9, "a", 3)], [(1, 2, 20)], [2, 0]),
    "a credit note": ([*TWO_ORDERS, refund(9, "a", 2, id="c1")], [(1, 3, 30)], [3, 0]),
    "more than all orders": ([*TWO_ORDERS, refund(9, "a", 9), refund(10, "a", 1)], [], [0, 0]),
    "not a later order": ([refund(0, "a", 1), *TWO_ORDERS], [(1, 3, 30), (2, 2, 16)], [4, 0]),
    "one where it does not say": ([order(1, "a", 3), refund(9)], [(1, 2, None)], [2, 0]),
    "as many as its amount pays for": ([order(1, "a", 3, 30), refund(9, amount=19)], [(1, 1, 11)], [1, 0]),
    "goodwill": ([order(1, amount=100), refund(9, amount=5)], [(1, 1, 95)], [1, 0]),
    "by weight": ([order(1, "a", 0.9), *(refund(at, "a", 0.3) for at in (7, 8, 9))], [], [0, 0]),
    "a whole order": ([*BASKET, order(2, id="o2"), refund(9, "", id="o1")], [(2, 1, None)], [1, 0]),
    "the postage": ([*BASKET, refund(9, "", amount=10, id="o1")], [(1, 1, 63), (1, 3, 27)], [3, 1]),
    "a part, then the whole": ([*BASKET, refund(8, "a", 1, id="o1"), refund(9, "", id="o1")], [], [0, 0]),
    "a repeat": ([BASKET[0], *[refund(9, "a", 1, id="o1")] * 2], [(1, 2, 20)], [2, 0]),
    "two parts": ([BASKET[0], *(refund(at, "a", 1, id="o1") for at in (8, 9))], [(1, 1, 10)], [1, 0]),
    "the order again": ([BASKET[0], refund(9, "", id="o1"), BASKET[0]], [], [0, 0]),
    "an unknown order": ([refund(9, "a", 2, id="o1"), refund(9, "", id="o2")], [], [-2, 0]),
}


@pytest.mark.parametrize("size", [1, 10])
@pytest.mark.parametrize("case", CASES)
def test_a_refund_takes_back(fold, case, size):
    rows, orders, units = CASES[case]
    held = fold(*rows, size=size)
    assert (kept(held), sold(held)) == (orders, units)


@pytest.mark.parametrize("back", [refund(9, "a", 5, id="o1"), refund(9, "a", 5), refund(9, "", id="o1")])
def test_a_refund_may_arrive_before_its_order(fold, back):
    whole = back[2] == ""
    for rows in permutations([*BASKET, back]):
        held = fold(*rows)
        assert kept(held) == ([] if whole else [(1, 1, 70)]), rows
        assert (sold(held), sold(held, since=5)) == ([0, 0 if whole else 1], [-3, -1 if whole else 0]), rows


def test_a_refund_is_no_click_and_a_whole_order_is_no_item(fold):
    held = fold(order(1, id="o1"), refund(9, "", id="o1"), refund(9, "b"), ("click", 0, "a", NAN, NAN, None))
    assert np.count_nonzero(held.rows.histories.entries["flags"] & CLICKED) == 1
    assert sorted(held.aggregates.item_ids.values()) == ["a", "b"]
    assert held.aggregates.item_activity.keys.tolist() == sorted(keys_of(["a", "b"]).tolist())


def test_forgetting_a_buyer_returns_no_stock(fold):
    assert sold(fold(order(1, "a", 3), ("forget", 2, "", NAN, NAN, None))) == [3, 0]


def test_the_first_order_after_a_holiday_counts_at_its_own_time_and_a_misdated_one_does_not(fold):
    held = fold(*(order(at) for at in range(10)), order(9 * DAY, "b", 2), order(900 * DAY, "b", 5))
    assert held.aggregates.counters["adjusted/ahead"] == 2
    assert (sold(held), sold(held, since=8 * DAY)) == ([10, 7], [0, 2])


def test_an_order_stored_before_there_were_units_is_of_one(tmp_path):
    partition = folded(tmp_path, Settings(), [log_of(order(1, amount=10, id="o1"))], Broadcast())
    old = state(partition).rows
    old.histories.entries["tag"], old.histories.entries["origin"] = keys_of(["o1"]), 0
    partition.store.write({user_key("u"): UserStates(old.headers, old.histories).encode()[0]})
    assert kept(state(partition)) == [(1, 1, 10)]
    partition.store.close()
    partition = Partition(Store(tmp_path), Settings().ingest)
    rejects = partition.fold(log_of(order(1, id="o1"), refund(9, "a", 4, id="o1")), Broadcast())
    partition.store.write(partition.flush().rows)
    assert [reject.reason for reject in rejects] == ["repeated"]
    assert (kept(state(partition)), sold(state(partition))) == ([], [0, 0])
