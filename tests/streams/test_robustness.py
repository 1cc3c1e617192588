"""No single account, event or order moves the shelf, and a real new hit does."""

import shutil

import numpy as np
import pytest

from combk.streams.embedded import Engine
from combk.streams.records.times import iso
from combk.streams.settings import DAY, Settings
from combk.streams.state.setup import Setup
from tests.models.postclick import planted
from tests.support.shops import HOUR, START, events, tastes

END = 8 * HOUR
USERS = [f"u{n}" for n in range(600)]
LOG = tastes(9000, users=len(USERS), items=60, hours=9)
PAST, NEXT = LOG[LOG.time < START + END], LOG[LOG.time >= START + END]


def in_order(rows):
    return events(*sorted(rows, key=lambda row: row[2]))


@pytest.fixture(scope="module")
def shelf_after(tmp_path_factory):
    """Folds batches into a copy of one trained shop. Returns its K-set, and its own shoppers' windows."""
    trained = tmp_path_factory.mktemp("robustness") / "state"
    with Engine(trained) as engine:
        engine.configure(Setup(Settings.of(k=60, w=8, groups=4, dimension=16)))
        engine.fold(PAST)
        engine.train()
        engine.select()

    def shelf_after(*batches, train=False):
        with Engine(shutil.copytree(trained, tmp_path_factory.mktemp("copy") / "state")) as engine:
            for batch in batches:
                engine.fold(batch)
            if train:
                engine.train()
            return engine.select(), engine.windows(USERS)

    return shelf_after


def share_with(item, windows):
    return np.mean([item in window for window in windows])


def assert_alike(shelf, expected):
    (kset, windows), (expected_kset, expected_windows) = shelf, expected
    assert len(set(kset.items) - set(expected_kset.items)) <= 1
    assert kset.value == pytest.approx(expected_kset.value, rel=0.03)
    assert np.mean([len({*a} & {*b}) / len(a) for a, b in zip(windows, expected_windows, strict=True)]) > 0.97


def test_the_first_click_after_a_silent_day_changes_nothing_but_the_time(shelf_after):
    shelf = shelf_after(events(("u1", "k1-1", END + DAY)))
    assert_alike(shelf, shelf_after())
    assert shelf[0].event_time == iso(START + END + DAY)


def test_traffic_after_a_silent_day_carries_on_from_before_it(shelf_after):
    later = events(*zip(NEXT.user, NEXT.item, NEXT.time - START + DAY, strict=True))
    assert_alike(shelf_after(later), shelf_after(NEXT))


def test_a_row_dated_a_day_ahead_ages_neither_earlier_nor_later_clicks(shelf_after):
    assert_alike(shelf_after(events(("u1", "k1-1", END + DAY)), NEXT), shelf_after(NEXT))


def test_a_thin_tail_of_late_rows_does_not_decide_the_shelf(shelf_after):
    tail = events(*((f"u{n}", f"old{n}", END + (n + 1) * DAY) for n in range(12)))
    assert_alike(shelf_after(tail), shelf_after())
    kset, _ = shelf_after(tail, train=True)
    assert not set(tail.item) & set(kset.items)
    assert kset.value == pytest.approx(shelf_after()[0].value, rel=0.15)


@pytest.mark.parametrize(
    "rows",
    [
        [("bot", "junk", END - n) for n in range(100)],
        [("bot", "junk", END - 280 * n) for n in range(100)],
        [("bot", f"junk{n}" if n % 400 else "junk", END - n / 5) for n in range(4000)],
    ],
    ids=["flood", "drip", "crawl"],
)
def test_one_account_cannot_put_an_item_on_the_shelf(shelf_after, rows):
    kset, _ = shelf_after(in_order(rows))
    assert not any(item.startswith("junk") for item in kset.items)
    assert kset.value < 1.02 * shelf_after()[0].value


def colluders(clicks, start):
    """Twenty accounts that click the junk item, and popular items to look normal."""
    return [
        (f"bot{bot}", item, start - bot - 5 * n)
        for bot in range(20)
        for n in range(clicks)
        for item in ("junk", f"k{bot % 4}-{n % 10}")
    ]


@pytest.mark.parametrize("clicks", [5, 100])
def test_twenty_colluding_accounts_weigh_no_more_than_twenty_people(shelf_after, clicks):
    kset, windows = shelf_after(in_order(colluders(clicks, END)))
    assert share_with("junk", windows) < 0.02
    assert clicks == 5 or "junk" not in kset.items


def test_floods_teach_a_training_nothing(shelf_after):
    rows = [row for hour in range(4, 9) for row in colluders(100, hour * HOUR)]
    assert "junk" not in shelf_after(in_order(rows), train=True)[0].items


def test_a_real_new_hit_reaches_the_shelf_within_a_period(shelf_after):
    fans = [(f"u{n}", "hit", END + 24 * n) for n in range(150)]
    usual = zip(NEXT.user, NEXT.item, NEXT.time - START, strict=True)
    _, windows = shelf_after(in_order([*fans, *usual]))
    assert share_with("hit", windows) > 0.5


def test_one_huge_order_does_not_put_its_item_on_the_shelf(tmp_path):
    whale = [("whale", "bulk", 4 * HOUR, "click"), ("whale", "bulk", 4 * HOUR + 60, "order", None, 1e6)]
    with Engine(tmp_path) as engine:
        engine.configure(Setup(Settings.of(k=1, w=1, groups=2, dimension=8, objective="revenue")))
        engine.fold(planted.events(sorted([*planted.visits(), *whale], key=lambda row: row[2])))
        engine.train()
        assert engine.select().items == ["dear"]
