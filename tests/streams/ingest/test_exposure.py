"""Each shelf's windows and showings count once, however they are recorded."""

import json
import math
from itertools import permutations

import pytest

from combk.streams.records.decoding import decode, type_codes
from combk.streams.serving.broadcast import Broadcast
from combk.streams.settings import Settings
from tests.support.shops import HOUR, START, fetches, folded, state


def window(at, items, user="u", **fields):
    return {"user": user, "time": START + at, "type": "impression", "items": list(items), **fields}


@pytest.fixture(params=[1, 100], ids=["an event at a time", "one batch"])
def exposure(request, tmp_path_factory):
    """Fold records. Return each shelf's windows, then its showings of a, b and c."""

    def exposure(*records):
        log = decode([json.dumps(each).encode() for each in records], type_codes({})).events
        partition = folded(
            tmp_path_factory.mktemp("state"), Settings(), fetches(log, request.param), Broadcast()
        )
        found = {shelf: state(partition).aggregates.exposure(shelf, "abc") for shelf in ("default", "mail")}
        partition.store.close()
        return {
            shelf: [round(float(count), 1) for count in (windows, *showings)]
            for shelf, (windows, showings) in found.items()
            if windows or showings.any()
        }

    return exposure


@pytest.mark.parametrize("report", [{}, {"shelf": "mail"}, {"shelf": "mail", "request": "r1"}], ids=str)
def test_a_window_that_is_served_and_reported_counts_once(exposure, report):
    served = window(0, "ab", source="served", shelf="mail", request="r1")
    for records in permutations([served, window(1, "ab", **report)]):
        assert exposure(*records, served) == {"mail": [1, 1, 1, 0]}


def test_shelves_and_users_count_apart_and_other_lists_not_at_all(exposure):
    assert exposure(
        window(0, "ab", source="served", request="r1"),
        window(0, "bc", source="served", request="r2", shelf="mail"),
        window(0, "ca", source="served", request="r3"),
        window(1, "ab", "v", source="shelf"),
        window(1, "abc", "w", source="search"),
        window(1, "abc", "x"),
    ) == {"default": [3, 3, 2, 1], "mail": [1, 0, 1, 1]}


def test_a_window_may_be_reported_an_item_at_a_time(exposure):
    records = [
        {"user": "u", "time": START + at, "type": "impression", "item": item, "source": "shelf"}
        for at, item in ((0, "a"), (0.2, "b"), (0.4, "c"), (20, "b"), (20, "a"))
    ]
    assert exposure(*records) == {"default": [2, 2, 2, 1]}


def test_exposure_fades_over_a_period(exposure):
    old = [window(0, "a", f"u{user}", source="shelf") for user in range(10)]
    faded = round(10 / math.e, 1)
    assert exposure(*old, window(HOUR, "b", source="shelf")) == {"default": [faded + 1, faded, 1, 0]}
