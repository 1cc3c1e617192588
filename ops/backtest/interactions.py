"""A log's user-item interactions as columns, joined and deduplicated as ingest does it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...models.arrays import Floats, Indices, Keys, Mask
from ...models.data.history import IMPRESSION, ORDER, PAIRED, REFUND, SHOWN, clicked
from ...models.hashing import keys_of
from ...streams.records.catalogue import Catalogue
from ...streams.records.events import Events
from ...streams.selection.candidates import catalogue_column
from ..offline_join import offline_join

# What each row adds to. A showing is an impression, or a click whose impression was not logged.
# An impression click is one that is joined to a logged impression.
MEASURES = ("clicks", "showings", "impressions", "impression_clicks", "orders", "revenue")

_COLUMNS = ("user", "item", "time", "forgotten_at", "merged_into", "merged_at")


@dataclass(frozen=True)
class Interactions:
    """A row for each event, less repeated ids and refunds, in time order."""

    user: Keys  # as known at the time
    item: Keys
    time: Floats
    forgotten_at: Floats  # the time of the user's next `forget`, or infinity
    merged_into: Keys  # the user whose it became, through sign-ins,
    merged_at: Floats  # and when
    amounts: dict[str, Floats]  # by measure
    names: dict[int, str]  # the id behind each user's key

    @classmethod
    def of(cls, batches: Iterable[Events], attribution_window: float, catalogue: Catalogue) -> "Interactions":
        """Join events within `attribution_window`. An order with no amount brings its units' price."""
        names: dict[int, str] = {}
        parts = []
        with offline_join() as join:
            for events in batches:
                unpriced, amounts = (events.type == ORDER) & np.isnan(events.amount), events.amount.copy()
                amounts[unpriced] = catalogue_column(events.item[unpriced].tolist(), catalogue, "price", 0)
                amounts[unpriced] *= np.nan_to_num(events.quantity[unpriced], nan=1)
                join.add(replace(events, amount=amounts, behaviour=np.full(len(events), None)))
                names.update(zip(keys_of(events.user).tolist(), events.user, strict=True))
            for shard in join.shards(attribution_window):
                owners = shard.histories.owners
                parts.append(
                    (
                        shard.positions,
                        shard.histories.entries,
                        shard.first_users,
                        shard.forgotten_at[owners],
                        shard.users[owners],
                        shard.merged_at,
                    )
                )
        positions, entries, users, forgotten_at, merged_into, merged_at = map(
            np.concatenate, zip(*parts, strict=True)
        )
        order = np.argsort(positions)
        order = order[entries["kind"][order] != REFUND]  # each has been taken from its order
        entries = entries.take(order)
        ordered = entries["kind"] == ORDER
        columns = (
            clicked(entries),
            entries["flags"] & SHOWN > 0,
            entries["kind"] == IMPRESSION,
            clicked(entries) & (entries["flags"] & PAIRED > 0),
            ordered,
            np.where(ordered, entries["value"], 0),
        )
        by_measure = {name: amount.astype(np.float32) for name, amount in zip(MEASURES, columns, strict=True)}
        return cls(
            users[order],
            entries["item"].copy(),
            entries["time"].copy(),
            forgotten_at[order],
            merged_into[order],
            merged_at[order],
            by_measure,
            names,
        )

    def between(self, after: float, until: float) -> "Interactions":
        """All that happened in a period, whoever has been forgotten since: the ground truth for scoring."""
        return self.where(slice(*np.searchsorted(self.time, (after, until), side="right")))

    def until(self, time: float) -> "Interactions":
        """The history known at `time`: each `forget` up to then has removed the rows before it.

        Each sign-in up to then has given them to the user who signed in.
        """
        history = self.between(-np.inf, time)
        history = replace(
            history, user=np.where(history.merged_at <= time, history.merged_into, history.user)
        )
        known = history.forgotten_at > time
        return history if known.all() else history.where(known)

    def where(self, rows: slice | Mask) -> "Interactions":
        amounts = {name: amount[rows] for name, amount in self.amounts.items()}
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        return Interactions(**columns, amounts=amounts, names=self.names)

    def followed_by(self, later: "Interactions") -> "Interactions":
        """Both, in time order. Nothing joins across the two."""
        order = np.argsort(np.concatenate((self.time, later.time)), kind="stable")
        return Interactions(
            **{name: np.concatenate((getattr(self, name), getattr(later, name)))[order] for name in _COLUMNS},
            amounts={
                name: np.concatenate((own, later.amounts[name]))[order] for name, own in self.amounts.items()
            },
            names=self.names | later.names,
        )

    def total(self, measure: str) -> float:
        return float(self.amounts[measure].sum(dtype=np.float64))

    @cached_property
    def users(self) -> Keys:
        """The distinct users, sorted."""
        return np.unique(self.user)

    @cached_property
    def owners(self) -> Indices:
        """The position of each row's user in `users`."""
        return np.searchsorted(self.users, self.user)

    @cached_property
    def item_clicks(self) -> tuple[Keys, Floats]:
        """The distinct clicked items, and the clicks on each."""
        items, counts = np.unique(self.item[self.amounts["clicks"] > 0], return_counts=True)
        return items, counts.astype(np.float64)
