"""What a log yields: order, fingerprints, rejects, timestamp outliers and the known layouts."""

import random

import numpy as np
import pytest

from combk.ops.files.log import reader as log_module
from combk.ops.files.log.outliers import inlier_span
from combk.ops.files.log.reader import read_log, read_log_unchecked
from combk.ops.files.reading import ReadOptions
from combk.streams.records.events import REASONS, TYPES, Events
from tests.support import data

HOUR, DAY, START = 3600, 86400, 1_772_323_200
HEADER = "user,item,time,type"


def save(path, *rows, header=HEADER):
    path.write_text("".join(f"{row}\n" for row in (header, *rows)))
    return path


def everything(log, **span):
    events, keys = zip(*log.batches(**span), strict=True)
    return Events.concat(events), np.concatenate(keys)


def test_row_order_changes_nothing_and_ties_follow_type_user_and_item(tmp_path):
    rows = ["b,x,5,impression", "a,y,5,click", "b,x,5,click", "b,y,5,click", "a,x,5,behaviour", "a,x,5,order"]
    seen = []
    for order in (rows, rows[::-1]):
        with read_log([save(tmp_path / "log.csv", *order, "z,z,4,order")], ReadOptions(), HOUR) as log:
            events, keys = everything(log)
            seen.append((log.digest, keys.tolist()))
        listed = zip(events.user, events.item, events.time, events.type, strict=True)
        assert [f"{u},{i},{t:.0f},{TYPES[k]}" for u, i, t, k in listed] == ["z,z,4,order", *rows]
    assert seen[0] == seen[1]


def test_the_digest_covers_every_field(tmp_path):
    digests = set()
    for row in ("a,x,5,1,1", "a,x,5,1,2", "a,x,5,2,1"):
        path = save(tmp_path / "log.csv", row, header="user,item,time,amount,behaviour.dwell")
        with read_log([path], ReadOptions(), HOUR) as log:
            digests.add(log.digest)
    assert len(digests) == 3


def test_equal_rows_count_apart_within_a_file_and_once_across_files(tmp_path):
    monday = save(tmp_path / "monday.csv", "a,x,1,click", "a,x,2,click", "a,x,2,click")
    overlap = save(tmp_path / "overlap.csv", *["a,x,2,click"] * 3, "x,a,2,click")
    with read_log([monday], ReadOptions(), HOUR) as log:
        _, earlier = everything(log)
    with read_log([monday, overlap, monday], ReadOptions(), HOUR) as log:
        events, keys = everything(log)
        assert (len(log), log.account.overlap) == (5, 2)
    assert events.time.tolist() == [1, 2, 2, 2, 2]
    assert len(set(keys)) == 5
    assert keys[:3].tolist() == earlier.tolist()


def test_fingerprints_never_change_since_states_store_them(tmp_path):
    path = save(tmp_path / "log.csv", *[f"u1,sku9,{START},order,e7"] * 2, header=f"{HEADER},id")
    with read_log([path], ReadOptions(), HOUR) as log:
        assert everything(log)[1].tolist() == [12531006886554504955, 8176929239793825437]


def test_batches_cover_a_span_exactly_and_can_be_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(log_module, "_BATCH", 7)
    path = save(tmp_path / "log.csv", *(f"u{n},x,{n // 2},click" for n in range(100)))
    with read_log([path], ReadOptions(), HOUR) as log:
        assert (log.start, log.end) == (0, 49)
        assert [len(events) for events, _ in log.batches(size=30)] == [30, 30, 30, 10]
        events, keys = everything(log, size=9, until=20)
        assert events.time.tolist() == [n // 2 for n in range(42)]
        assert keys.tolist() == everything(log)[1][:42].tolist()
        assert not list(log.batches(until=-1))


def test_rejects_are_counted_by_reason_with_the_first_example(tmp_path):
    bad = [",x,1,click", "a,,1,click", "a,x,soon,click", "a,x,-5,click", "a,x,1,wave", "a,x,1,click,cheap"]
    bad += [f"{'u' * 513},x,1,click", "a,x,1,click,1,2", 'a,"x,1,click']
    good = ["a,,1,forget", *["a,x,1,click"] * 9]
    with read_log(
        [save(tmp_path / "log.csv", *bad, *good, header=f"{HEADER},amount")], ReadOptions(), HOUR
    ) as log:
        assert len(log) == 10
    found = {reason: (each.count, each.row) for reason, each in log.rejects.items()}
    assert found == {
        "user": (2, 2),
        "item": (1, 3),
        "time": (2, 4),
        "type": (1, 6),
        "field": (1, 7),
        "malformed": (2, 9),
    }
    assert set(found) <= set(REASONS)
    assert str(log.rejects["type"]).startswith(f'{tmp_path / "log.csv"}, row 6: `type` "wave" is unknown')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the log is empty"),
        (f"{HEADER}\n", "the log is empty"),
        (f"{HEADER}\na,x,1,pv\na,x,2,pv\na,x,3,click\n", "(?s)most of the log is rejected.*--event-name"),
    ],
)
def test_a_log_with_too_little_left_is_an_error(tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(ValueError, match=message), read_log([tmp_path / "log.csv"], ReadOptions(), HOUR):
        pass


def test_timestamp_outliers_do_not_move_the_ends(tmp_path):
    times = [0, START - 30 * DAY, *range(START, START + 2 * DAY, 600), START + 21 * DAY, START + 4000 * DAY]
    path = save(tmp_path / "log.csv", *(f"a,x,{t},click" for t in times))
    with read_log_unchecked([path], ReadOptions(), HOUR) as log:
        assert (log.start, log.end) == (times[2], times[-3])
        assert (log.rejects["stray"].count, log.rejects["stray"].row) == (4, 2)


def kept(days, period=HOUR):
    distinct, counts = np.unique(days, return_counts=True)
    first, last = inlier_span(distinct * float(DAY), distinct * float(DAY), counts, period)
    return counts[first : last + 1].sum()


@pytest.mark.parametrize(
    "days",
    [
        [5],
        [0, 4000],
        [0] * 20 + [30],  # too small to tell
        [0] * 5000 + [30] * 500,  # the shop opens again
        [*range(0, 3000, 30), 3050],  # monthly, and once a little late
        [0, 60, 100, 125, 140, 148, *range(152, 500)],  # a slow start
    ],
)
def test_real_ends_stay(days):
    assert kept(days) == len(days)


def test_sparse_random_logs_keep_their_ends():
    rng = random.Random(0)
    for _ in range(200):
        days = [rng.randrange(2000) for _ in range(rng.randrange(2, 300))]
        assert kept(days) == len(days)


def test_what_is_an_outlier_depends_on_the_period_and_the_distance():
    assert kept([*range(100), 120]) == 100
    assert kept([*range(100), 120], period=14 * DAY) == 101
    assert kept([0] * 12 + [20_000]) == 12


def test_taobao_has_no_header_and_its_own_event_names(tmp_path):
    rows = ["1,22,7,cart,1511544071", "1,22,7,buy,1511544072"]
    path = save(tmp_path / "UserBehavior.csv", *rows, header="1,22,7,pv,1511544070")
    with read_log([path], ReadOptions(format="taobao"), HOUR) as log:
        events, _ = everything(log)
    assert [TYPES[kind] for kind in events.type] == ["click", "behaviour", "order"]
    assert events.behaviour.tolist() == [None, {"cart": 1}, None]
    assert set(events.category) == {"7"}


def test_kuairand():
    with read_log([data.real(data.KUAIRAND)], ReadOptions(format="kuairand"), DAY) as log:
        events, _ = everything(log)
    impressions, clicks, orders = (
        events[events.type == TYPES.index(t)] for t in ("impression", "click", "order")
    )
    assert (len(impressions), log.rejects) == (228_329, {})
    assert (clicks.time > clicks.time[-1] - 3 * DAY).sum() == 19_014
    assert (clicks.time > log.end - 3 * DAY).sum() == 19_010  # the last event is an impression, 40 s later
    assert set(clicks.behaviour[0]) == {
        "play_time_ms",
        "duration_ms",
        "profile_stay_time",
        "comment_stay_time",
        "is_profile_enter",
    }
    assert not any(impressions.behaviour)
    assert not any(orders.behaviour)
    assert set(zip(orders.user, orders.time, strict=True)) < set(zip(clicks.user, clicks.time, strict=True))


def test_online_retail():
    with read_log([data.real(data.ONLINE_RETAIL)], ReadOptions(format="online-retail"), 14 * DAY) as log:
        assert (everything(log)[0].time > log.end - 42 * DAY).sum() == 87_297
        first, _ = next(log.batches(size=1))
    assert len(log) + log.skipped.total() == 541_909
    assert (log.skipped["no customer"], log.rejects) == (135_080, {})
    assert (first.user[0], first.item[0], first.amount[0], TYPES[first.type[0]]) == (
        "17850",
        "21730",
        25.5,
        "order",
    )
    heart = log.catalogue["85123A"]
    assert (heart.name, heart.price) == ("WHITE HANGING HEART T-LIGHT HOLDER", 2.55)
