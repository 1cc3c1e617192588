"""A record with `items` gives the same events from Kafka and from each kind of file."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from combk.ops.files.log.reader import read_log_unchecked
from combk.ops.files.reading import ReadOptions
from combk.ops.files.writing import write_events
from combk.streams.records.decoding import decode, type_codes
from combk.streams.records.events import MAX_ID_LENGTH, MAX_ITEMS, MAX_RECORD_BYTES
from combk.streams.records.served import ServedWindow
from tests.support.cli import combk
from tests.support.wire import NOON

SEEN = {"user": "u1", "time": NOON, "type": "impression", "request": "r1", "shelf": "default"}
BOUGHT = {"user": "u1", "time": NOON + 1, "type": "order", "id": "o1", "category": "toys"}
# Each record, and the item, position and amount of its events.
GOOD = [
    (SEEN | {"items": ["z", 7, "a"]}, [("z", 1, None), ("7", 2, None), ("a", 3, None)]),
    (SEEN | {"items": ["c", "b"], "position": 11}, [("c", 11, None), ("b", 12, None)]),
    (SEEN | {"items": [{"item": "d", "position": 5}, "e"]}, [("d", 5, None), ("e", 2, None)]),
    (
        SEEN | {"items": [{"item": "f", "position": 0}, {"item": "g", "position": 1}]},
        [("f", 1, None), ("g", 2, None)],
    ),
    (SEEN | {"items": ["h", "i"], "position": 0}, [("h", 1, None), ("i", 2, None)]),
    (SEEN | {"items": []}, []),
    (SEEN | {"item": "j", "items": 3, "position": 0}, [("j", None, None)]),
    (BOUGHT | {"items": ["a", "b"], "amount": 9}, [("a", None, 4.5), ("b", None, 4.5)]),
    (
        BOUGHT
        | {"items": [{"item": "c", "amount": 2, "category": 4, "behaviour": {"x": 1}}, "d"], "amount": 9},
        [("c", None, 2), ("d", None, 7)],
    ),
    (BOUGHT | {"items": [{"item": "e", "amount": 2}, {"item": "e", "amount": 3}]}, [("e", None, 5)]),
    ({"user": "u2", "time": NOON, "type": "forget", "items": ["a"]}, [(None, None, None)]),
]
BAD = [
    (SEEN | {"items": 3}, "item"),
    (SEEN | {"items": "a,b"}, "item"),
    (SEEN | {"items": ["a", ""]}, "item"),
    (SEEN | {"items": ["a", 10**MAX_ID_LENGTH]}, "item"),
    (SEEN | {"items": [{"id": "a"}]}, "item"),
    (SEEN | {"items": [1] * (MAX_ITEMS + 1)}, "item"),
    (BOUGHT | {"items": []}, "item"),
    (SEEN | {"items": ["a", {"item": "b", "position": 1.5}]}, "field"),
    (BOUGHT | {"items": [{"item": "b", "amount": "much"}]}, "field"),
    (SEEN | {"items": ["a"], "time": "soon"}, "time"),
    (SEEN | {"items": ["a"], "type": "wave"}, "type"),
]


def from_kafka(records, **names):
    return decode([json.dumps(record).encode() for record in records], type_codes(names))


def from_file(path, **options):
    with read_log_unchecked([path], ReadOptions(**options), 3600) as log:
        return sorted(line for batch, _ in log.batches() for line in batch.encode()), log


def as_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def as_csv(path, records):
    with path.open("w") as file:
        writer = csv.DictWriter(file, sorted({name for record in records for name in record}))
        writer.writeheader()
        writer.writerows(record | {"items": json.dumps(record["items"])} for record in records)
    return path


def test_a_list_gives_an_event_for_each_item():
    decoded = from_kafka(record for record, _ in GOOD)
    events = list(map(json.loads, decoded.events.encode()))
    found = [tuple(map(event.get, ("item", "position", "amount"))) for event in events]
    assert found == [event for _, expected in GOOD for event in expected]
    assert decoded.positions.tolist() == [at for at, (_, expected) in enumerate(GOOD) for _ in expected]
    assert [event["category"] for event in events if "id" in event] == ["toys", "toys", "4", "toys", "toys"]
    assert decoded.adjusted == {
        "framed": [],
        "position": [3, 4, 6],
        "empty": [5],
        "ignored": [],
        "unnamed": [],
    }


@pytest.mark.parametrize("write", [as_jsonl, as_csv])
def test_files_agree_with_kafka_and_a_bad_list_costs_only_its_record(tmp_path, write):
    records, reasons = [record for record, _ in BAD + GOOD], [reason for _, reason in BAD]
    decoded, (events, log) = from_kafka(records), from_file(write(tmp_path / "log", records))
    assert [reject.reason for reject in decoded.rejects] == reasons
    assert {reason: each.count for reason, each in log.rejects.items()} == {
        r: reasons.count(r) for r in reasons
    }
    assert (events, log.account.from_zero, log.skipped) == (
        sorted(decoded.events.encode()),
        3,
        {"empty list": 1},
    )


@pytest.mark.parametrize(
    "lists",
    [[["z", "a"], []], [[7, 3]], [[{"item": "z", "amount": 1.5}, {"item": "a", "position": 9}]]],
    ids=str,
)
def test_parquet_lists_agree_with_kafka(tmp_path, lists):
    records = [SEEN | {"items": items} for items in lists]
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "log")
    assert from_file(tmp_path / "log")[0] == sorted(from_kafka(records).events.encode())


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_the_writers_keep_positions_shelves_and_requests(tmp_path, name):
    events = from_kafka(record for record, _ in GOOD).events
    write_events([events], tmp_path / name)
    assert from_file(tmp_path / name)[0] == sorted(events.encode())


def test_the_largest_window_is_split_and_reads_back_whatever_the_shop_calls_an_impression(tmp_path):
    items = [f"a-long-item-id-{number}" for number in range(MAX_ITEMS)]
    records = ServedWindow(user="u1", time=NOON, items=items, request="r1", version=3, arm="combk").encode()
    assert max(map(len, records)) <= MAX_RECORD_BYTES
    events = decode(records, type_codes({"impression": "click"})).events
    assert (events.item.tolist(), events.position.tolist()) == (items, list(range(1, MAX_ITEMS + 1)))
    assert not events.type.any()
    (tmp_path / "dump").write_bytes(b"\n".join(records))
    assert from_file(tmp_path / "dump", event_name={"impression": "click"})[0] == sorted(events.encode())


def test_columns_that_only_share_our_names_are_explained_and_can_be_left_out(tmp_path):
    (log := tmp_path / "log.csv").write_text(f"user,item,time,items,shelf,position\nu1,a,{NOON},3,A7,top\n")
    assert (
        "is not a whole number from 1: if the column means something else, give --column position="
        in combk("check", log, fails=True)
    )
    assert "Shelves        1 A7" in combk("check", log, "--column", "position=")
    summary = json.loads(combk("check", log, "--column", "position=", "--column", "shelf=", "--json"))
    assert (summary["events"], summary["shelves"], summary["ignored"]) == (1, {}, ["shelf", "position"])


def test_check_warns_of_positions_from_zero(tmp_path):
    assert "3 rows have position 0" in combk("check", as_jsonl(tmp_path / "log", [each for each, _ in GOOD]))
