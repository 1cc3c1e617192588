"""Sign-ins, in one partition and across several."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from combk.models.data import join
from combk.models.data.counters import group_item_sums
from combk.models.data.history import CLICK, ORDER, PAIRED, RETURNED, SHOWN
from combk.models.hashing import keys_of
from combk.streams.ingest.identities import REFRESH_SECONDS
from combk.streams.ingest.messages import MARK, Merge, decode_messages, encode_messages
from combk.streams.ingest.partition import BACKFILL_SECONDS
from combk.streams.records.decoding import decode, type_codes
from combk.streams.records.events import IDENTIFY, Events
from combk.streams.records.headers import BACKFILL, USER
from combk.streams.settings import DAY, HOUR
from combk.streams.state.identities import MAX_ALIASES, Account, decode_row
from combk.streams.state.store import ACCOUNT, LINK, TOMBSTONE
from tests.support.partitions import Partitions
from tests.support.shops import START, broadcast_with, random_encoder, traffic

# With three partitions, these are in a different one each.
ANON, ANN, BOB = "d1", "ann", "bob"


def click(user, time, item="a", **fields):
    return {"user": user, "item": item, "time": START + time, **fields}


def sign_in(previous, user, time):
    return {"type": "identify", "user": user, "previous": previous, "time": START + time}


def forget(user, time):
    return {"type": "forget", "user": user, "time": START + time}


@pytest.fixture(params=[1, 3], ids=["alone", "across"])
def shop(tmp_path, request):
    shop = Partitions(tmp_path, request.param)
    assert len({shop.home(user) for user in (ANON, ANN, BOB)}) == request.param
    return shop


def play(shop, *events):
    """Each event takes full effect before the next, and the partitions restart in between."""
    for event in events:
        shop.send(event)
        shop.settle()
        shop.restart()


def test_a_history_follows_its_sign_in_and_later_events_under_either_id_reach_the_user(shop):
    play(shop, click(ANN, 1), click(ANON, 2), sign_in(ANON, ANN, 3), click(ANON, 4), click(ANN, 5))
    window = {"type": "impression", "items": ["b", "c"], "source": "served", "request": "r"}
    shop.send({"user": ANON, "time": START + 6, **window}, topic="served")
    shop.settle()
    assert shop.times == {ANN: [1, 2, 4, 5, 6, 6]}
    assert shop.resolve(ANON, ANN, BOB) == [ANN, ANN, BOB]
    counted = ("events/click", "events/identify", "served/folded", "sign_ins", "users")
    assert [shop.counters[name] for name in counted] == [4, 1, 2, 1, 1]
    assert (shop.state.aggregates.group_sizes(1).tolist(), shop.dead_letters) == ([1], [])


def test_events_join_and_repeat_across_the_two_ids(shop):
    play(shop, click(ANON, 1, type="impression"), click(ANON, 2, "b"), click(ANON, 3, "c", id="e1"))
    play(shop, click(ANON, 4, "d", type="order", id="o1"), click(ANN, 5, None, type="refund", id="o1"))
    play(
        shop,
        click(ANN, 6),
        click(ANN, 7, "b", type="order"),
        click(ANN, 8, "c", id="e1"),
        sign_in(ANON, ANN, 9),
    )
    found = shop.state
    entries = found.rows.histories.entries
    assert shop.times == {ANN: [1, 2, 3, 4, 5, 6, 7]}
    assert entries[["kind", "flags"]][-1].tolist() == (ORDER, 0)  # the anonymous click explains it
    assert (entries["flags"][5] & (PAIRED | SHOWN), entries["kind"][3]) == (PAIRED, RETURNED)
    items = keys_of("abcd")
    assert found.aggregates.sales.sold(items, np.zeros(4)).tolist() == [0, 1, 0, 0]
    assert found.aggregates.clicks_by_period.values.sum() == 4

    play(shop, click(ANON, 10, "c", id="e1"))
    [(_, value, headers)] = shop.dead_letters
    assert (json.loads(value)["user"], dict(headers)["combk.reason"]) == (ANON, b"repeated")
    assert USER not in dict(headers)


def test_a_click_stays_paired_with_an_impression_that_its_history_has_dropped(shop):
    shown = {
        "user": ANON,
        "time": START + 3,
        "type": "impression",
        "items": list(range(join.MAX_IMPRESSIONS)),
    }
    play(shop, click(ANON, 1, type="impression"), click(ANON, 2), shown, click(ANN, 4), sign_in(ANON, ANN, 5))
    entries = shop.state.rows.histories.entries
    assert (entries["flags"][entries["kind"] == CLICK] & (PAIRED | SHOWN)).tolist() == [PAIRED, SHOWN]


def test_a_repeated_sign_in_writes_no_row_and_moves_no_history(shop):
    play(shop, click(ANON, 1), sign_in(ANON, ANN, 2))
    shop.send(*(sign_in(ANON, ANN, time) for time in (1, 2, REFRESH_SECONDS)), partition=shop.home(ANON))
    changeset = shop.checkpoint(shop.home(ANON))
    assert ({key[:1] for key in changeset.rows}, changeset.messages) == ({b"t"}, [])  # the counters
    assert (shop.counters["sign_ins"], shop.dead_letters) == (1, [])


def test_a_sign_in_goes_with_the_rest_of_its_record(tmp_path):
    def with_both_ids(values):
        """As the vendors' formats are read."""
        decoded = decode(values, type_codes({}))
        events, size = decoded.events, len(decoded.events)
        named = np.array([json.loads(values[at])["device"] for at in decoded.positions], object)
        sign_ins = replace(events, type=np.full(size, IDENTIFY, np.uint8), previous=named)
        order = np.arange(2 * size).reshape(2, size).T.ravel()
        positions = decoded.positions.repeat(2)
        return replace(decoded, events=Events.concat([sign_ins, events])[order], positions=positions)

    shop = Partitions(tmp_path, decode=with_both_ids)
    shop.send(click(BOB, 1, device=ANN))
    shop.settle()
    shop.send(click(ANN, 2, device=ANON), partition=shop.home(ANON))  # it is re-keyed, and then forwarded
    shop.settle()
    assert (shop.times, shop.counters["events/identify"]) == ({BOB: [1, 2]}, 2)
    assert decode_row(shop.get([ACCOUNT + BOB.encode()])[0], Account).aliases == {ANN: BOB, ANON: ANN}


def test_a_shared_device_follows_its_latest_sign_in_and_never_merges_two_users(shop):
    play(shop, click(ANON, 1), sign_in(ANON, ANN, 2), click(ANON, 3), sign_in(ANON, BOB, 4), click(ANON, 5))
    play(shop, sign_in(ANON, ANN, 3), click(ANON, 6))  # late
    assert shop.times == {ANN: [1, 3], BOB: [5, 6]}
    account = decode_row(shop.get([ACCOUNT + ANN.encode()])[0], Account)
    assert (account.aliases, account.first) == ({}, ANON)
    play(shop, forget(ANN, 7), click(ANON, 8))
    assert shop.times == {BOB: [5, 6, 8]}

    play(shop, sign_in(ANON, BOB, 2 * HOUR), sign_in(ANON, ANN, HOUR))  # the repeat is the later one
    assert shop.resolve(ANON) == [BOB]


def test_one_batch_gives_each_event_to_whoever_was_signed_in(tmp_path):
    shop = Partitions(tmp_path, 1)
    shop.send(click(ANON, 1), sign_in(ANON, ANN, 2), click(ANON, 3), sign_in(ANON, BOB, 4), click(ANON, 5))
    shop.send(forget(ANON, 6), click(ANON, 7), click(BOB, 8), sign_in(ANON, ANN, 9), sign_in(ANN, "c7", 10))
    shop.checkpoint(0)
    assert shop.times == {"c7": [1, 3, 7], BOB: [8]}


@pytest.mark.parametrize("named", [ANON, ANN, BOB])
def test_a_chain_leads_to_its_end_and_any_of_its_ids_forgets_all(shop, named):
    play(shop, click(ANON, 1), sign_in(ANON, ANN, 2), click(ANN, 3), sign_in(ANN, BOB, 4), click(ANON, 5))
    assert (shop.times, shop.resolve(ANON, ANN)) == ({BOB: [1, 3, 5]}, [BOB, BOB])
    play(shop, forget(named, 6), *(click(user, 5.5) for user in (ANON, ANN, BOB)))
    assert (shop.times, shop.rows(LINK, ACCOUNT), shop.dead_letters) == ({}, [], [])
    assert (shop.counters["forgotten"], shop.counters["users"]) == (3, 0)
    play(shop, click(ANON, 7), click(BOB, 8))
    assert shop.times == {ANON: [7], BOB: [8]}


@pytest.mark.parametrize("seed", range(6))
def test_a_cycle_of_sign_ins_ends_as_one_user(tmp_path, seed):
    shop, ring = Partitions(tmp_path), [ANON, ANN, BOB][: 2 + seed % 2]
    for number, user in enumerate(ring):
        shop.send(
            click(user, number), sign_in(user, ring[number - 1], 5), click(user, 6), partition=shop.home(user)
        )
    shop.settle(random.Random(seed))
    [(user, times)] = shop.times.items()
    assert (sorted(times), set(shop.resolve(*ring))) == ([*range(len(ring)), *[6] * len(ring)], {user})
    play(shop, forget(ANN, 7))
    assert (shop.times, shop.rows(LINK, ACCOUNT)) == ({}, [])


@pytest.mark.parametrize("named", [ANON, ANN])
@pytest.mark.parametrize("first", [ANON, ANN])
@pytest.mark.parametrize("keyed_by", [ANON, ANN])
def test_a_forget_removes_both_ids_whichever_partition_is_ahead(tmp_path, named, first, keyed_by):
    shop = Partitions(tmp_path)
    shop.send(click(ANON, 1), click(ANN, 2))
    shop.send(sign_in(ANON, ANN, 3), partition=shop.home(keyed_by))
    shop.send(click(ANON, 4), click(ANN, 5), forget(named, 6))
    shop.checkpoint(shop.home(first))
    shop.settle()
    assert (shop.times, shop.rows(LINK, ACCOUNT)) == ({}, [])


def test_a_user_keeps_their_latest_aliases_and_the_name_of_the_first(shop):
    devices = [f"device{n}" for n in range(MAX_ALIASES + 2)]
    for time, device in enumerate(devices):
        shop.send(click(device, time), sign_in(device, ANN, time), partition=shop.home(ANN))
    shop.settle()
    assert shop.resolve(*devices).count(ANN) == len(shop.rows(LINK)) == MAX_ALIASES
    assert decode_row(shop.get([ACCOUNT + ANN.encode()])[0], Account).first in devices
    play(shop, forget(ANN, 100))
    assert shop.rows(LINK, ACCOUNT) == []


def test_a_long_chain_is_cut_behind_its_user(tmp_path):
    shop = Partitions(tmp_path, 1)
    shop.send(click("s0", 0), *(sign_in(f"s{n}", f"s{n + 1}", n) for n in range(3 * MAX_ALIASES)))
    shop.settle()
    assert (shop.times, len(shop.rows(LINK))) == ({f"s{3 * MAX_ALIASES}": [0]}, MAX_ALIASES)
    assert shop.resolve(f"s{2 * MAX_ALIASES}") == [f"s{3 * MAX_ALIASES}"]


def crowd(time):
    return [click(f"u{n}", time + n) for n in range(60)]


def test_links_last_as_long_as_their_user_and_tombstones_for_the_idle_limit(shop):
    play(
        shop,
        sign_in(ANON, ANN, 1),
        sign_in("d2", BOB, 1),
        click(BOB, 2),
        sign_in("d3", "eve", 1),
        forget("x", 2),
    )
    shop.send(*crowd(60 * DAY), click(ANON, 60 * DAY + 60))
    shop.settle()
    assert (len(shop.rows(LINK)), len(shop.rows(TOMBSTONE))) == (3, 1)
    shop.send(*crowd(100 * DAY))
    shop.settle()
    assert shop.rows(LINK, ACCOUNT, TOMBSTONE) in ([b"ad1", b"iann"], [b"iann", b"ad1"])


def test_a_backfill_is_never_late_and_nobody_expires_until_it_has_ended(shop):
    shop.send(*crowd(365 * DAY), click("dan", 365 * DAY))
    shop.send(click("dan", 4), headers=[(BACKFILL, b"")])
    shop.send(click(ANN, 1), click(BOB, 2), headers=[(BACKFILL, b"")], partition=0)
    shop.send(click("eve", 3))
    shop.settle()
    shop.send(click(ANN, 364 * DAY), headers=[(BACKFILL, b"")])
    shop.settle()
    assert (shop.times[BOB], shop.times["dan"], shop.counters["rejected/late"]) == ([2], [4, 365 * DAY], 1)
    shop.send(*crowd(365 * DAY + 60 + BACKFILL_SECONDS))
    shop.settle()
    assert (shop.times[ANN], BOB in shop.times) == ([1, 364 * DAY], False)


def test_only_workers_can_forward_an_event_or_send_a_message(tmp_path):
    shop = Partitions(tmp_path, 1)
    shop.send(click(ANON, 1), headers=[(USER, b"bob")])
    [message] = encode_messages([Merge(ANN, [(1.0, ANON)], {ANON: ANN})])
    [broken] = encode_messages([Merge(ANN, [(1.0, ANON)], {}, b"no history")])
    for topic, value in (("events", message), ("rekeyed", broken), ("rekeyed", MARK + b"\x01")):
        shop.append(topic, 0, (None, value, ()))
    shop.settle()
    assert (shop.times, shop.rows(ACCOUNT), len(shop.dead_letters)) == ({ANON: [1]}, [], 3)


def test_messages_fit_kafkas_records():
    aliases = {chr(0x1F600 + n) * 512: "\U0001f600" * 512 for n in range(MAX_ALIASES + 1)}
    history = b"\x01\x00" + bytes(32 * (1 + join.MAX_ENTRIES) - 2)
    messages = [
        Merge("u", [(1.0, each) for each in aliases], aliases, history),
        *[Merge("u", [(1.0, "d")], {})] * 9000,
    ] * 2
    records = list(encode_messages(messages))
    assert max(map(len, records)) < 900_000
    assert [message for record in records for message in decode_messages(record)] == messages


@pytest.mark.parametrize("seed", range(3))
def test_any_interleaving_gives_the_state_of_a_log_with_one_id_for_each_shopper(tmp_path, seed):
    rng, broadcast = random.Random(seed), broadcast_with(random_encoder(items=8))
    log = traffic(700, users=25, items=8, hours=2, seed=seed, types=("impression", "click", "click", "order"))
    plain, merged = (
        Partitions(tmp_path / "plain", 1, broadcast),
        Partitions(tmp_path / "merged", 3, broadcast),
    )
    plain.send(*(events := [json.loads(each) for each in log.encode()]))
    plain.settle()

    # A shopper has two devices, of which one signs in by way of an e-mail address. All of that comes last.
    for event in events:
        merged.send(event | {"user": event["user"] + rng.choice(["", "-phone", "-laptop", "-mail"])})
    merged.settle(rng)
    for user in sorted(set(log.user)) * 2:
        for previous, to in rng.sample([("-phone", ""), ("-laptop", "-mail"), ("-mail", "")], 3):
            merged.send(sign_in(user + previous, user + to, 2 * HOUR), partition=rng.randrange(3))
    merged.settle(rng)

    expected, found = plain.state, merged.state
    assert found.users == expected.users
    fields = ["item", "time", "kind", "flags"]
    assert found.rows.histories.entries[fields].tolist() == expected.rows.histories.entries[fields].tolist()
    assert found.rows.groups.tolist() == expected.rows.groups.tolist()
    assert found.aggregates.group_sizes(7).tolist() == expected.aggregates.group_sizes(7).tolist()
    clicks = (each.aggregates.period_clicks(HOUR) for each in (found, expected))
    np.testing.assert_array_equal(*(counts for _, counts in clicks))
    histories, now = found.rows.histories, START + 2 * HOUR
    by_group = group_item_sums(histories.entries, found.rows.groups[histories.owners], now, HOUR)
    for name in ("item_counts", "showing_counts", "group_item_counts"):
        ours = getattr(found.aggregates, name).at(now)
        theirs = by_group if name == "group_item_counts" else getattr(expected.aggregates, name).at(now)
        keys = np.union1d(ours.keys, theirs.keys)
        np.testing.assert_allclose(ours.get(keys), theirs.get(keys), atol=2e-3, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
def test_no_click_is_lost_or_doubled_among_any_sign_ins(tmp_path, seed):
    rng, shop, ids = random.Random(seed), Partitions(tmp_path), [f"u{n}" for n in range(30)]
    for time in range(300):
        shop.send(click(rng.choice(ids), time), partition=rng.randrange(3))
        if rng.random() < 0.15:
            shop.send(sign_in(*rng.sample(ids, 2), time), partition=rng.randrange(3))
    shop.settle(rng)
    assert sorted(time for times in shop.times.values() for time in times) == list(range(300))
    assert shop.resolve(*shop.times) == list(shop.times)
    assert set(shop.resolve(*ids)) == set(shop.resolve(*shop.resolve(*ids)))  # no cycle is left
    assert shop.counters["users"] == len(shop.times)
