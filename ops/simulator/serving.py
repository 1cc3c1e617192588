"""Records windows as the API does, for a simulated shop that has none."""

from ...streams.admin.windows import Windows
from ...streams.records.decoding import decode, type_codes
from ...streams.records.events import Events
from ...streams.records.served import ServedWindow


def served_events(windows: Windows, time: float) -> Events:
    """The impressions and enrolments of a batch of windows that were all served at one time."""
    records = []
    for user, items, given in zip(*windows, strict=True):
        window = ServedWindow(
            user=user,
            time=time,
            items=items,
            shelf=given.shelf,
            request=f"{user}@{time}",
            version=0,
            arm=given.arm,
        )
        records += window.encode(given.enrolling_in)
    return decode(records, type_codes({})).events
