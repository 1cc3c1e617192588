"""Results and experiments through the workers' router, against a plain recount."""

import random
from datetime import UTC, date, datetime
from itertools import permutations

import msgspec
import pytest

from combk.streams.admin.results import Question
from combk.streams.ingest import books_writer
from combk.streams.records.catalogue import Item
from combk.streams.records.rules import rules_of
from combk.streams.records.times import iso
from combk.streams.selection.shop import Shop
from combk.streams.serving.arms import assign
from combk.streams.settings import DAY, HOUR, IngestSettings, Settings
from combk.streams.state import earnings
from combk.streams.state.books import DAYS, Books, PartitionBooks
from combk.streams.state.ledgers import read_enrolments
from combk.streams.state.merchandising import Merchandising
from combk.streams.state.stock_levels import StockLevels
from combk.streams.state.store import BOOKS, CREDITS, ENROLMENTS, USER
from tests.support.partitions import Partitions
from tests.support.recount import differences, recount
from tests.support.shops import START

FIRST = datetime.fromtimestamp(START, UTC).date()
ARMS = {"combk": 0.5, "mail": 0.25, "external": 0.25}
RULES = rules_of(
    {
        "time_zone": "Asia/Kathmandu",
        "shelves": {"mail": {}, "home": {}},
        "campaigns": [{"name": "Sale", "start": iso(START + 5 * HOUR), "end": iso(START + 30 * HOUR)}],
        "experiments": [{"name": "test", "arms": ARMS, "end": iso(START + 50 * HOUR)}],
    }
)


def event(kind, at, user="u", **fields):
    return {"type": kind, "time": START + at, "user": user, **fields}


def served(at, user="u", items=("a", "b"), shelf="default", request="r"):
    return event("impression", at, user, items=list(items), shelf=shelf, request=request, source="served")


def enrol(at, user="u", arm="combk"):
    return event("enrol", at, user, experiment="test", arm=arm, source="served")


@pytest.fixture
def shop(tmp_path):
    return Partitions(tmp_path, rules=RULES)


def play(shop, *records, rng=None):
    """Without `rng`, each record is folded before the next is sent."""
    for each in records:
        shop.send(each, topic="served" if each.get("source") == "served" else "events")
        if not rng:
            shop.settle()
    shop.settle(rng)


def question(shop, days=10, catalogue=None):
    merchandising = Merchandising(catalogue or {}, shop.rules)
    last = date.fromordinal(FIRST.toordinal() + days)
    return Question(
        Shop(merchandising, START + days * DAY, Settings(ingest=shop.settings)),
        shop.books,
        since=FIRST,
        until=last,
    )


def earned(shop, **options):
    return {
        row.name: (row.showings, row.clicks, row.orders, row.revenue)
        for row in question(shop, **options).results().shelves
    }


def arms(shop):
    return {arm.name: arm for arm in question(shop).experiment("test").arms}


def shopping(rng, shoppers=25, visits=250):
    """Shoppers who sign in part-way, send some events twice, and order late or send things back."""
    records, signed_in = [], set()
    for visit, at in enumerate(sorted(rng.uniform(0, 60 * HOUR) for _ in range(visits))):
        number = rng.randrange(shoppers)
        ids = [f"anon{number}", f"user{number}"]
        if number not in signed_in and rng.random() < 0.15:
            signed_in.add(number)
            records.append(event("identify", at, ids[1], previous=ids[0]))

        def user(ids=ids, known=number in signed_in):
            return rng.choice(ids) if known else ids[0]

        arm, shelf = list(ARMS)[number % 3], rng.choice(["default", "default", "home"])
        if shelf == "default" and at < 50 * HOUR:
            records.append(enrol(at, user(), arm))
            shelf = shelf if arm == "combk" else arm
        items = [] if shelf == "external" else rng.sample("abcdefg", 3)
        records.append(served(at, user(), items, shelf, f"r{visit}"))
        marks = [(item, {"request": f"r{visit}"}) for item in items if rng.random() < 0.3]
        for item, mark in [*marks, (rng.choice("abcdefg"), {"source": "search"})]:
            name = f"{visit}{item}{len(mark) and next(iter(mark))}"
            made = [event("click", at + rng.uniform(1, 50), user(), item=item, id=name, **mark)]
            if rng.random() < 0.5:
                amount = rng.randrange(100, 9000) / 100
                ordered = at + 60 + rng.choice([rng.uniform(0, 600), 2 * HOUR])
                made.append(event("order", ordered, user(), item=item, id=name, amount=amount))
                made += [event("refund", ordered + DAY, user(), id=name)] * (rng.random() < 0.2)
            records += made + [each | {"user": user()} for each in made[:2] if rng.random() < 0.1]
    return sorted(records, key=lambda each: each["time"])


@pytest.mark.parametrize("seed", range(6))
def test_results_equal_a_recount_in_any_order_and_through_restarts(shop, seed, monkeypatch):
    monkeypatch.setattr(books_writer, "MAX_SLOTS", 3)
    rng = random.Random(seed)
    records = shopping(rng)
    arriving = rng.sample(records, len(records)) if seed % 2 else records
    for start in range(0, len(records), 200):
        play(shop, *arriving[start : start + 200], rng=rng)
        shop.restart()
    asked, (rows, users) = question(shop), recount(records, RULES, HOUR)
    report = msgspec.to_builtins(asked.experiment("test"))
    assert not differences(asked.statement.columns(), report, rows, users)
    assert len(users) == 25
    assert {key[1:3] for key in rows} == {("default", ""), ("default", "Sale"), ("home", ""), ("mail", "")}
    assert shop.rows(DAYS)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([served(0), event("click", 9, item="a"), event("order", 99, item="a", amount=5)], (2, 1, 1, 5)),
        ([served(0), event("order", 99, item="a", amount=5)], (2, 0, 1, 5)),
        (
            [served(0), event("click", 9, item="a", source="search"), event("order", 99, item="a")],
            (2, 0, 0, 0),
        ),
        (
            [served(0), event("click", 9, item="a"), event("order", 2 * HOUR, item="a", amount=5)],
            (2, 1, 0, 0),
        ),
        (
            [
                served(0),
                event("impression", 1, items=["a", "b"], shelf="default"),
                event("click", 9, item="a"),
            ],
            (2, 1, 0, 0),
        ),
        ([event("click", 9, item="a", source="shelf"), event("order", 99, item="a", amount=5)], (0, 1, 1, 5)),
        ([event("click", -DAY, item="a"), served(0), event("order", 99, item="a", amount=5)], (2, 0, 0, 0)),
        (
            [
                served(0),
                served(5, request="s"),
                *(event("click", 9, item="a", request=name) for name in "rs"),
            ],
            (4, 2, 0, 0),
        ),
        ([event("order", 99, item="a", amount=5, shelf="Default")], (0, 0, 1, 5)),
        (
            [
                event("click", 9, item="a", source="shelf"),
                event("order", 99, item="a", amount=30, quantity=3, id="o"),
                event("refund", 9 * DAY, item="a", quantity=1, id="o"),
            ],
            (0, 1, 1, 20),
        ),
    ],
)
def test_what_a_window_is_credited_with_does_not_depend_on_the_order_of_arrival(tmp_path, records, expected):
    for number, order in enumerate(permutations(records)):
        shop = Partitions(tmp_path / str(number), 1, rules=RULES)
        play(shop, *order)
        assert earned(shop) == {"default": expected}, order


def test_the_served_record_says_whose_window_it_was(tmp_path):
    reported = event("impression", 1, items=["a", "b"], source="shelf")
    records = served(0, shelf="mail"), reported, event("click", 9, item="a", source="shelf")
    for number, order in enumerate(permutations(records)):
        shop = Partitions(tmp_path / str(number), 1, rules=RULES)
        play(shop, *order)
        assert earned(shop) == {"mail": (2, 1, 0, 0)}, order


def test_a_refund_finds_its_window_after_the_impression_has_gone(shop):
    play(shop, enrol(0), served(0), event("order", 99, item="a", amount=5, id="o"))
    play(shop, served(DAY, items=map(str, range(1100)), request="long"))
    assert earned(shop) == {"default": (1102, 0, 1, 5)}
    play(shop, event("refund", 3 * DAY, id="o"))
    assert earned(shop) == {"default": (1102, 0, 0, 0)}
    assert arms(shop)["combk"].figures["shelf_revenue"].total == 0


def test_orders_without_an_amount_are_worth_their_price(shop):
    play(shop, event("order", 0, item="a", quantity=3, shelf="unheard-of"))
    assert earned(shop, catalogue={"a": Item("a", price=2.5)}) == {"(other)": (0, 0, 1, 7.5)}


def test_a_sign_in_keeps_the_first_arm_and_what_was_known_on_entering(shop):
    [experiment] = RULES.experiments

    def arm_of(user):
        [given] = assign(
            experiment, "default", [user], lambda: read_enrolments(shop, shop.resolve(user)), START
        )
        return given.arm

    users = [f"user{number}" for number in range(30)]
    anonymous = {user: arm_of(f"anon-{user}") for user in users}
    assert anonymous != {user: arm_of(user) for user in users}
    play(shop, *(event("order", -DAY, user, item="a", amount=9) for user in users), rng=random.Random(0))
    play(shop, *(enrol(0, f"anon-{user}", arm) for user, arm in anonymous.items()), rng=random.Random(0))
    play(shop, enrol(5, "user0", crossing := next(arm for arm in ARMS if arm != anonymous["user0"])))
    assert arms(shop)[crossing].users == list(anonymous.values()).count(crossing) + 1
    play(shop, *(event("identify", 9, user, previous=f"anon-{user}") for user in users), rng=random.Random(0))
    assert {user: arm_of(user) for user in users} == anonymous
    assert {name: (arm.users, arm.crossed) for name, arm in arms(shop).items()} == {
        name: (list(anonymous.values()).count(name), name == anonymous["user0"]) for name in ARMS
    }
    # Signing in may be an effect of the arm, so the account's past must not adjust anything.
    [sums] = shop.books.arms().values()
    assert not sums.products[:, 0, 7:-1].any()


def test_forgetting_deletes_the_ledgers_and_keeps_the_totals(shop):
    play(shop, enrol(0), served(0), event("order", 99, item="a", amount=5), enrol(0, "outside", "external"))
    assert len(shop.rows(CREDITS, ENROLMENTS)) == 3
    play(shop, event("forget", 200), event("forget", 200, "outside"))
    assert not shop.rows(USER, CREDITS, ENROLMENTS)
    assert earned(shop) == {"default": (2, 0, 1, 5)}
    assert arms(shop)["combk"].figures["revenue"].total == 5


def test_a_shopper_stays_entered_for_as_long_as_they_are_served(tmp_path):
    rules = rules_of({"experiments": [{"name": "test", "arms": {"combk": 0.5, "external": 0.5}}]})
    shop = Partitions(tmp_path, 1, settings=IngestSettings(idle=5 * DAY), rules=rules)
    play(shop, enrol(0, "gone"), event("order", 1, "gone", item="a", source="shelf"))
    for day in range(10):
        play(shop, enrol(day * DAY, "loyal", "external"))
    assert shop.rows(USER, CREDITS, ENROLMENTS) == [ENROLMENTS + b"loyal"]
    assert [arm.users for arm in arms(shop).values()] == [1, 1]


def test_nobody_enters_without_being_served(tmp_path):
    shop = Partitions(tmp_path, settings=IngestSettings(holdout=0.2), rules=RULES)
    play(shop, event("impression", 0, items=["a"], source="shelf"), event("click", 1, item="a"))
    play(shop, enrol(51 * HOUR), enrol(0, arm="trending"))
    assert not shop.books.arms()
    assert shop.counters["rejected/unmatched"] == 2


def test_the_holdout_counts_nothing_while_an_experiment_runs(tmp_path):
    shop = Partitions(tmp_path, 1, settings=IngestSettings(holdout=0.2), rules=RULES)
    play(
        shop,
        enrol(0) | {"experiment": "holdout"},
        *(event("click", hours * HOUR, item="a") for hours in (1, 51, 52)),
    )
    assert question(shop).experiment("holdout").arms[0].figures["clicks"].total == 2
    assert [question(shop, days).experiment("holdout").state for days in (1, 3)] == ["paused", "running"]


def test_an_end_that_is_put_back_does_not_hide_what_was_counted(shop):
    play(shop, enrol(0), event("click", 40 * HOUR, item="a"))
    shop.rules = rules_of(
        {"shelves": {"mail": {}}, "experiments": [{"name": "test", "arms": ARMS, "end": iso(START + HOUR)}]}
    )
    report = question(shop).experiment("test")
    assert (report.end, "put back" in report.verdict) == (iso(START + 40 * HOUR), True)
    shop.rules = rules_of({"experiments": [{"name": "test", "arms": {"combk": 0.5, "trending": 0.5}}]})
    assert [each.name for each in question(shop).experiments()] == ["test", "test (earlier 1)"]


@pytest.mark.parametrize("shelf", ["external", "default"])
def test_events_that_name_one_shelf_are_never_credited_to_another(tmp_path, shelf):
    records = (
        served(1210, shelf="mail"),
        event("impression", 1200, items=["a"], shelf=shelf),
        event("click", 1220, item="a", shelf=shelf),
        event("order", 1230, item="a", amount=50),
    )
    for number, order in enumerate(permutations(records)):
        shop = Partitions(tmp_path / str(number), 1, rules=RULES)
        play(shop, *order)
        assert earned(shop) == {"mail": (2, 0, 0, 0), shelf: (1, 1, 1, 50)}, order


def test_days_are_bounded_and_kept_for_400(tmp_path, monkeypatch):
    monkeypatch.setattr(books_writer, "MAX_SLOTS", 2)
    monkeypatch.setattr(earnings, "MAX_DAY_ROWS", 5)
    shop = Partitions(tmp_path, 1, rules=RULES)
    for day in range(0, 500, 2):
        play(shop, served(day * DAY, f"u{day}", "abcdefgh"))
    days = [row for row in question(shop, 500).results().days if row.showings]
    assert 400 <= 2 * len(days) <= 440
    assert {row.showings for row in days} == {8}
    assert len(question(shop, 500).statement.days) <= 5 * len(days) + 6


def test_a_reader_counts_nothing_twice_between_the_rows_of_one_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(books_writer, "MAX_SLOTS", 2)
    shop, reader = Partitions(tmp_path, 1, rules=RULES), PartitionBooks()
    for number in range(7):
        shop.send(served(number * 9 * HOUR, request=str(number)), topic="served")
        for key, row in shop.checkpoint(0).rows.items():
            if key.startswith(BOOKS):
                reader.follow(key, row)
                showings = Books(reader).earnings(range(10**6)).values.sum()
                assert showings in (2 * number, 2 * number + 2)
    assert showings == 14


@pytest.mark.parametrize("refunded", [False, True])
def test_a_sale_that_is_sent_under_both_ids_moves_the_stock_once(shop, refunded):
    for user in ("anon", "user"):
        play(shop, event("order", 0, user, item="a", id="o", quantity=3))
        play(shop, *[event("refund", 5, user, item="a", id="o", quantity=1)] * refunded)
    play(shop, event("identify", 9, "user", previous="anon"))
    assert StockLevels({}, {}, shop.state.aggregates).sold(["a"], 0).tolist() == [3 - refunded]


def test_the_covariates_are_from_before_the_start(tmp_path):
    rules = rules_of(
        {"experiments": [{"name": "test", "arms": {"combk": 0.5, "trending": 0.5}, "start": iso(START)}]}
    )
    shop = Partitions(tmp_path, 1, rules=rules)
    orders = [event("order", -days * DAY, item="a", amount=days) for days in (400, 100, 10, 1, -0.5)]
    play(shop, *orders, event("click", -5, item="b"), enrol(DAY))
    [sums] = shop.books.arms().values()
    assert sums.products.sum(axis=0)[0].tolist() == [1, *[0] * 6, 1, 1, 1, 1, 2, 11, 1, 3, 111, 0]
