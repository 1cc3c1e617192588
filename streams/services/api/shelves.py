"""The shelves as the API serves them: each live K-set, less the items that have become ineligible since."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...records.fields import Fields
from ...records.rules import ShopRules
from ...records.shelves import no_such_shelf
from ...selection.eligibility import Eligibility
from ...selection.shop import Shop
from ...serving.broadcast import Broadcast
from ...serving.policies import Policy
from ...serving.snapshot import ServingSnapshot
from ...serving.window_plan import Request
from ..stock_views import SalesView, StockView
from ..views import CatalogueView, ShelvesView
from .openapi import Details
from .queries import WindowQuery


@dataclass(frozen=True)
class ServedShelf:
    source: Broadcast  # as it was published
    dropped: set[str]
    broadcast: Broadcast  # and without those
    snapshot: ServingSnapshot
    eligibility: Eligibility
    rules: ShopRules

    def policy(self, query: WindowQuery, arm: str) -> Policy:
        allowed = None
        if query.where or query.exclude:
            allowed = self._fields.matching(query.where)
            allowed[
                np.array([self._columns[item] for item in query.exclude & self._columns.keys()], np.int64)
            ] = False
        return self.broadcast.policy_of(self.snapshot.kset.shelf, Request(query.n, allowed), arm)

    def details(self, items: list[str]) -> list[Details]:
        entries, names = self.eligibility.fields(items).items, Details.__struct_fields__
        return [Details(*(getattr(entry, name) for name in names)) for entry in entries]

    @cached_property
    def _fields(self) -> Fields:
        return self.eligibility.fields(self.snapshot.kset.items)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {item: column for column, item in enumerate(self.snapshot.kset.items)}


class ServedShelves:
    """A shelf is checked again only when a view has read something, or an item's end has come."""

    def __init__(
        self, broadcast: ShelvesView, catalogue: CatalogueView, stock: StockView, sales: SalesView
    ) -> None:
        self._broadcast, self._catalogue, self._stock, self._sales = broadcast, catalogue, stock, sales
        self._served: dict[str, ServedShelf] = {}
        self._checked: dict[
            str, tuple[tuple[int, int, int], float]
        ] = {}  # the views' revisions, and until when

    def get(self, name: str) -> ServedShelf | None:
        """None until the shelf has a K-set. Raises LookupError if the rules have no such shelf."""
        latest, now, served = self._broadcast.broadcast, time.time(), self._served.get(name)
        revisions = self._catalogue.revision, self._stock.revision, self._sales.revision
        if (
            served
            and served.source is latest
            and self._checked[name][0] == revisions
            and now < self._checked[name][1]
        ):
            return served
        merchandising = self._catalogue.merchandising(latest.snapshots)
        for removed in self._served.keys() - merchandising.rules.names:
            del self._served[removed], self._checked[removed]
        if name not in merchandising.rules.names:
            raise LookupError(no_such_shelf(name, merchandising.rules.names))
        if (live := latest.snapshots.get(name)) is None:
            return None
        shop = Shop(
            merchandising,
            now,
            live={name: live},
            stock=self._stock.levels(merchandising.catalogue, self._sales),
        )
        shelf = shop.shelf(name)
        dropped, eligibility = shelf.withdrawn(), shelf.standing().eligibility
        if (
            served
            and served.source is latest
            and (served.dropped, served.eligibility.rules) == (dropped, eligibility.rules)
        ):
            broadcast = served.broadcast
        else:
            broadcast = latest.apply(live.lapsed(eligibility.rules).without(dropped))
        served = ServedShelf(
            latest, dropped, broadcast, broadcast.snapshots[name], eligibility, merchandising.rules
        )
        self._served[name], self._checked[name] = served, (revisions, shop.next_change())
        return served
