"""Experiments and results as the commands show them, on a state folder."""

import csv
import json
from collections import Counter

import pytest

from combk.streams.records.times import iso
from tests.support.shops import HOUR, START

USERS = [f"u{n}" for n in range(300)]
NOW = START + 7 * HOUR
RULES = """
time_zone = "America/Los_Angeles"

[shelves.toys]
where = {category = "Toys"}

[[campaigns]]
name = "=Sale"

[[experiments]]
name = "four ways"
start = 2026-02-28T20:00:00
arms = {combk = 0.4, own-first = 0.2, toys = 0.2, external = 0.2}
"""


def windows(shop):
    return [json.loads(line) for line in shop("window", *USERS).splitlines()]


def fold(shop, records):
    shop("run", shop.file("more.jsonl", "\n".join(map(json.dumps, records))))


def mailing(shop):
    """Send each user their window. All click the first item, and a tenth of them buy it."""
    records = []
    for number, each in enumerate(windows(shop)):
        about = {"user": each["user"], "time": NOW + number}
        records.append(about | {"type": "enrol", "experiment": each["experiment"], "arm": each["arm"]})
        if each["items"]:
            about |= {"shelf": each["shelf"]}
            first = about | {"item": each["items"][0], "time": NOW + number + 5}
            records += [about | {"type": "impression", "items": each["items"]}, first]
            records += [first | {"type": "order", "amount": 10}] * (number % 10 == 0)
    fold(shop, records)
    return records


def test_each_arm_gets_its_own_window_and_the_holdout_waits(shop):
    usual = {each["user"]: each["items"] for each in windows(shop)}
    shop.rules(RULES)
    split = windows(shop)
    assert Counter(each["arm"] for each in split) == pytest.approx(
        {"combk": 120, "own-first": 60, "toys": 60, "external": 60}, abs=20
    )
    by_arm = {
        arm: [each for each in split if each["arm"] == arm]
        for arm in ("combk", "own-first", "toys", "external")
    }
    assert all(each["items"] == usual[each["user"]] for each in by_arm["combk"])
    assert len({tuple(each["items"]) for each in by_arm["own-first"]}) > 4
    assert {item[:2] for each in by_arm["toys"] for item in each["items"]} == {"k0"}
    assert not any(each["items"] for each in by_arm["external"])

    shop("window", "--all", "--out", out := shop.file("all.csv", ""))
    rows = list(csv.DictReader(out.open()))
    assert {row["user"] for row in rows if not row["item"]} == {each["user"] for each in by_arm["external"]}

    shop(
        "run",
        shop.file("one.jsonl", json.dumps({"user": "u1", "item": "k1-1", "time": NOW})),
        "--holdout",
        0.2,
    )
    assert [each["arm"] for each in windows(shop)] == [each["arm"] for each in split]
    assert "It is paused while four ways runs" in shop("results")
    shop.rules("[shelves.toys]")
    assert Counter(each["arm"] for each in windows(shop)) == pytest.approx(
        {"combk": 240, "trending": 60}, abs=20
    )


def test_a_mailing_is_split_by_the_wall_clock_and_names_its_shelf(shop):
    shop.rules("[shelves.toys]")
    assert json.loads(shop("window", "u1", "--shelf", "toys")).keys() == {"user", "items", "shelf"}
    shop.rules(RULES.replace("2026-02-28", "2026-03-02"))
    assert windows(shop)[0]["experiment"] == "four ways"
    fold(
        shop,
        [{"user": "u1", "time": NOW + 48 * HOUR, "type": "enrol", "experiment": "four ways", "arm": "toys"}],
    )
    assert sum(arm["users"] for arm in json.loads(shop("results", "--json"))["experiments"][0]["arms"]) == 1


def test_the_table_the_json_and_the_file_agree(shop):
    shop.rules(RULES)
    assert "Nobody has been served under it yet" in shop("results")
    records = mailing(shop)
    counts = Counter(each.get("type", "click") for each in records)
    found = json.loads(shop("results", "--json"))
    total = {"showings": 3 * counts["click"], "clicks": counts["click"], "orders": counts["order"]}
    assert found["total"] == total | {"units": counts["order"], "revenue": 10 * counts["order"]}
    assert [(row["name"], row["clicks"]) for row in found["days"][-1:]] == [("2026-02-28", counts["click"])]
    assert [row["name"] for row in (*found["shelves"], *found["campaigns"])] == ["default", "toys", "=Sale"]
    assert f"{total['showings']:,}" in shop("results").split("\nall ")[1].splitlines()[0]
    assert (
        json.loads(shop("results", "--campaign", "=Sale", "--json"))["total"].items()
        <= found["shelves"][0].items()
    )

    shop("results", "--shelf", "toys", "--out", out := shop.file("toys.csv", ""))
    assert sum(int(row["clicks"]) for row in csv.DictReader(out.open())) == found["shelves"][1]["clicks"]
    shop("results", "--out", out)
    assert {row["campaigns"] for row in csv.DictReader(out.open())} == {"'=Sale", ""}

    [report] = found["experiments"]
    assert report == json.loads(shop("results", "--experiment", "four ways", "--json"))
    assert (report["control"], report["start"], report["first_entry"]) == (
        "external",
        iso(START + 4 * HOUR),
        iso(NOW),
    )
    assert sum(arm["users"] for arm in report["arms"]) == 300
    assert [arm["figures"]["shelf_clicks"]["per_user"] for arm in report["arms"]] == [1, 1, 1, 0]
    assert "clicks on the shelf, own-first" in shop("results", "--experiment", "four ways")
    shop("results", "--experiment", "four ways", "--out", out)
    assert len(list(csv.DictReader(out.open()))) == 4 * 6

    shop.rules("")
    assert "Experiment four ways (ended)" in shop("results")


def test_an_item_that_will_sell_out_is_named_and_one_lucky_order_is_not(shop):
    shop.sheet("item,stock\nk0-0,30\nk0-1,400\nk0-2,300\n")
    orders = [("k0-0", n * HOUR) for n in range(1, 21)] + [("k0-1", n * HOUR) for n in range(1, 21)]
    order = {"user": "u1", "type": "order", "source": "shelf"}
    fold(shop, [order | {"item": item, "time": NOW + at} for item, at in [*orders, ("k0-2", 20 * HOUR)]])
    items = json.loads(shop("results", "--json"))["items"]
    assert {row["item"]: row["selling_out"] for row in items} == {"k0-0": True, "k0-1": False, "k0-2": False}
    assert "k0-0  Kite number 0: 10 left, for about 11 hours" in shop("results")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--shelf", "mail"), "there is no shelf 'mail'"),
        (("--campaign", "Sale"), "there is no campaign 'Sale'"),
        (("--experiment", "x"), "there is no experiment 'x'"),
        (("--since", "2026-03-02", "--until", "2026-03-01"), "is after the last"),
        (("--since", "1999-01-01"), "at most 860 days"),
    ],
)
def test_a_question_about_nothing_is_refused(shop, arguments, message):
    assert message in shop("results", *arguments, fails=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("toys = 0.2,", "toy = 0.2,", "an arm is combk, trending, own-first, external, or the name of"),
        ("combk = 0.4", "combk = 0.5", "add up to 1.1"),
        ("combk = 0.4, own-first = 0.2", "combk = 0.2, own-first = 0.4", "has begun"),
        ("arms =", 'measure = "orders"\narms =', "has begun"),
        ("arms =", 'measure = "sales"\narms =', 'write it as measure = "revenue"'),
        ("Los_Angeles", "Springfield", "is unknown"),
        ('"four ways"', '"holdout"', "the name that --holdout uses"),
        (
            "[[campaigns]]",
            "[[experiments]]\narms = {combk = 0.5, trending = 0.5}",
            "would both run on default",
        ),
    ],
)
def test_an_experiment_that_could_not_be_believed_is_refused(shop, old, new, message):
    shop.rules(RULES)
    assert message in shop.rules(RULES.replace(old, new), fails=True)


def test_a_data_frames_id_finds_the_user_that_its_log_made(shop):
    shop("run", shop.file("log.csv", f"user,item,time\n101.0,k2-0,{NOW}\n101.0,k2-1,{NOW}\n"))
    given, whole, stranger = map(json.loads, shop("window", "101.0", "101", "102.0").splitlines())
    assert given == whole | {"user": "101.0"}
    assert given["items"] != stranger["items"]
