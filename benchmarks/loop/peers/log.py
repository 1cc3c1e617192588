"""Events as the peers read them: periods of showings and site-wide clicks, by index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from combk.streams.records.catalogue import Catalogue
from combk.streams.records.events import TYPES, Events

IMPRESSION, CLICK = TYPES.index("impression"), TYPES.index("click")


@dataclass(frozen=True)
class Period:
    # One entry for each showing.
    users: np.ndarray
    items: np.ndarray
    positions: np.ndarray  # from 0
    clicked: np.ndarray
    # One entry for each click elsewhere on the site.
    site_users: np.ndarray
    site_items: np.ndarray


class Log:
    """Numbers users and items as they appear."""

    def __init__(self, period: float) -> None:
        self.item_ids = np.empty(0, object)
        self.categories = np.empty(0, np.int64)  # of each item
        self._period = period
        self._users: dict[str, int] = {}
        self._items: dict[str, int] = {}
        self._categories: dict[str | None, int] = {}

    @property
    def shape(self) -> tuple[int, int]:
        """Users × items. The last row stays empty, and stands for every unknown user."""
        return len(self._users) + 1, len(self._items)

    def rows(self, users: Sequence[str]) -> np.ndarray:
        return np.array([self._users.get(user, len(self._users)) for user in users])

    def read(self, events: Events, catalogue: Catalogue) -> Iterator[Period]:
        if len(catalogue) > len(self._items):
            self._items = {item: at for at, item in enumerate(catalogue)}
            self.item_ids = np.array(list(catalogue), object)
            self.categories = _numbered([item.category for item in catalogue.values()], self._categories)
        users, items = _numbered(events.user, self._users), _numbered(events.item, self._items)
        pairs, steps = users * len(self._items) + items, events.time // self._period
        # Where showings come from the API's record, a click does not say where it was made.
        may_join = (events.source == "shelf") | (events.source == "served").any()
        for step in np.unique(steps):
            shown, click = ((steps == step) & (events.type == kind) for kind in (IMPRESSION, CLICK))
            joined = click & may_join
            joined[joined] = np.isin(pairs[joined], pairs[shown])
            site, positions = click & ~joined, events.position[shown].astype(np.int64) - 1
            clicked = np.isin(pairs[shown], pairs[joined])
            yield Period(users[shown], items[shown], positions, clicked, users[site], items[site])


def _numbered(names: Sequence, known: dict) -> np.ndarray:
    for name in dict.fromkeys(names):
        known.setdefault(name, len(known))
    return np.fromiter(map(known.__getitem__, names), np.int64, len(names))
