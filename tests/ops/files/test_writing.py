import csv
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from combk.ops.files.catalogue.reader import read_catalogue
from combk.ops.files.log.reader import read_log
from combk.ops.files.reading import ReadOptions, SideFiles
from combk.ops.files.writing import write_catalogue, write_events
from combk.streams.records.catalogue import Item
from combk.streams.records.events import Events

IDS = ["007", "NA", "=1+1", "'=1+1", "-5", "@home", "'tis", 'say "hi",\tthen\nleave', "东京"]
EVENTS = Events.concat(
    [
        Events.of(user=IDS, item=IDS[::-1], time=1_772_366_400.001 + np.arange(len(IDS))),
        Events.of(
            user=["u", "u"],
            item=["x", ""],
            time=[1_772_366_500, 1_772_366_501],
            type=[3, 4],
            id=["e1", None],
            category=["+toys", None],
            behaviour=[{"All dwell": 31.5, "zoom": -1.0}, None],
            amount=[-19.99, np.nan],
            request=["r1", None],
            source=["shelf", None],
        ),
    ]
)


@pytest.mark.parametrize("name", ["log.csv", "log.tsv.gz", "log.jsonl", "log.parquet"])
def test_events_read_back_the_same(tmp_path, name):
    write_events([EVENTS[:0], EVENTS[:4], EVENTS[4:]], tmp_path / name)
    with read_log([tmp_path / name], ReadOptions(), 3600) as log:
        [(events, _)] = log.batches()
    assert list(events.encode()) == list(EVENTS.encode())


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(capfd):
    write_events(
        [replace(EVENTS, amount=np.full(len(EVENTS), -0.5), source=np.full(len(EVENTS), "=A1", object))]
    )
    rows = list(csv.DictReader(capfd.readouterr().out.splitlines(keepends=True)))
    assert len(rows) == len(EVENTS)
    assert {(row["amount"], row["source"]) for row in rows} == {("-0.5", "'=A1")}
    assert not any(
        row[name].startswith(tuple("=+-@")) for row in rows for name in ("user", "item", "category")
    )


@pytest.mark.parametrize("name", ["items.csv", "items.jsonl", "items.parquet"])
def test_a_catalogue_reads_back_the_same(tmp_path, name):
    launch = datetime(2026, 3, 1, 12, tzinfo=UTC)
    catalogue = {
        "007": Item("007", "=SUM(A:A)", price=2.5, start=launch, features={"size": "L"}),
        "7": Item("7"),
    }
    write_catalogue(catalogue, tmp_path / name)
    assert read_catalogue(SideFiles(str(tmp_path / name)), ReadOptions()).items(0) == catalogue


def test_an_unknown_extension_is_refused_before_the_file_is_touched(tmp_path):
    (tmp_path / "notes.xlsx").write_text("mine")
    with pytest.raises(ValueError, match=r"end its name in \.csv"):
        write_events([EVENTS], tmp_path / "notes.xlsx")
    assert (tmp_path / "notes.xlsx").read_text() == "mine"
