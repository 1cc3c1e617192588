"""Caps on the items that share a field's value, and the best items that fit under them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import msgspec
import numpy as np

from ...models.arrays import Floats, Indices, Mask
from ...solver import Quota
from ...solver.jit import kernel
from ..records.fields import Fields

EMPTY = -1  # no group; and in a window, a place that no item may fill

_REMEMBERED = 1024  # sets of allowed items, each with the most of them that fit
_TIE_BREAK = 1e-13  # of a priority
_URGENT = 2  # items of a row that the exact solver is asked to keep


class Caps(msgspec.Struct, frozen=True, dict=True):
    """Groups of N items, each with a limit."""

    groups: Indices  # (N, any) those that each item is in, padded with EMPTY
    limits: Indices
    names: list[str]  # as an error would give them

    @classmethod
    def none(cls, items: int) -> "Caps":
        return cls(np.zeros((items, 0), np.int64), np.zeros(0, np.int64), [])

    @classmethod
    def per_value(cls, fields: Fields, limits: Mapping[str, int], rule: str) -> "Caps":
        caps = cls.none(len(fields.items))
        for field, limit in limits.items():
            values, groups = fields.groups(field)
            names = [f"{rule}[{field} = {value}]" for value in values]
            caps = caps.joined(cls(groups, np.full(len(values), limit), names))
        return caps

    @classmethod
    def per_category(cls, fields: Fields, limits: Mapping[str, int]) -> "Caps":
        caps = cls.none(len(fields.items))
        for category, limit in limits.items():
            groups = np.where(fields.matching({"category": category}), 0, EMPTY)[:, None]
            caps = caps.joined(cls(groups, np.array([min(limit, len(groups))]), [f"maximum[{category}]"]))
        return caps

    def __len__(self) -> int:
        return len(self.groups)

    def joined(self, other: "Caps") -> "Caps":
        groups = np.where(other.groups == EMPTY, EMPTY, other.groups + len(self.limits))
        both = Caps(
            np.hstack((self.groups, groups)), np.append(self.limits, other.limits), self.names + other.names
        )
        return both.take(np.arange(len(self)))

    def take(self, items: Indices) -> "Caps":
        """The caps on some of the items, less those that so few cannot exceed."""
        groups = self.groups[items]
        binding = np.flatnonzero(
            np.bincount(groups[groups != EMPTY], minlength=len(self.limits)) > self.limits
        )
        numbers = np.full(len(self.limits) + 1, EMPTY)  # the last is for EMPTY itself
        numbers[binding] = np.arange(len(binding))
        groups = -np.sort(-numbers[groups], axis=1)
        depth = np.count_nonzero((groups != EMPTY).any(axis=0))
        return Caps(groups[:, :depth].copy(), self.limits[binding], [self.names[each] for each in binding])

    def quotas(self) -> Iterator[Quota]:
        items, layers = np.nonzero(self.groups != EMPTY)
        groups = self.groups[items, layers]
        order, ends = (
            np.argsort(groups, kind="stable"),
            np.cumsum(np.bincount(groups, minlength=len(self.names))),
        )
        for name, limit, members in zip(self.names, self.limits, np.split(items[order], ends), strict=False):
            yield Quota(name, members, maximum=int(limit))

    def first(self, order: Indices, count: int, slack: int = 1) -> Indices:
        """The first `count` items in `order` that fit under `slack` times the limits."""
        picked, allowed = np.full((1, count), EMPTY), np.ones((1, len(self)), bool)
        _pick(order[None].copy(), allowed, picked.copy(), self.groups, self.limits * slack, picked)
        return np.extract(picked != EMPTY, picked)

    def fill(self, priority: Floats, allowed: Mask, fixed: Indices, urgent: float) -> Indices:
        """For each row, pick as many allowed items as fit beside the `fixed` ones, by falling `priority`.

        `fixed` is (rows, places), with EMPTY in each open place. The result has its shape, and ends in EMPTY.
        An item with a priority above `urgent` is worth giving up any others for, though not a place.
        """
        ties = _TIE_BREAK * np.arange(len(self))  # a stable sort takes several times as long
        order, picked = np.argsort(ties - priority, axis=1), np.full(fixed.shape, EMPTY)
        _pick(order, allowed, fixed, self.groups, self.limits, picked)
        if self.groups.shape[1] > 1:  # where groups overlap, the best first can leave no room for the rest
            counts = np.count_nonzero(picked != EMPTY, axis=1)
            most = np.minimum(np.count_nonzero(fixed == EMPTY, axis=1), allowed.sum(axis=1))
            for row in np.flatnonzero(counts < most):
                ranked = order[row][allowed[row, order[row]]]
                first = ranked[:_URGENT][priority[row, ranked[:_URGENT]] > urgent]
                chosen = self._fullest(allowed[row], fixed[row], first).copy()
                if len(chosen) > counts[row]:
                    _swap_in(ranked, priority[row], self.groups, self._left(fixed[row]), chosen)
                    picked[row, : len(chosen)] = chosen
        return picked

    def _left(self, fixed: Indices) -> Indices:
        used = self.groups[fixed[fixed != EMPTY]]
        left: Indices = self.limits - np.bincount(used[used != EMPTY], minlength=len(self.limits))
        return left.clip(0)

    def _fullest(self, allowed: Mask, fixed: Indices, first: Indices) -> Indices:
        """As many allowed items as fit, with the `first` if they can be among them. It suits any priority."""
        if (key := allowed.tobytes() + fixed.tobytes() + first.tobytes()) in self._solved:
            return self._solved[key]
        from scipy.optimize import LinearConstraint, milp  # a fifth of a second to import, and seldom needed
        from scipy.sparse import coo_array, vstack

        columns = np.flatnonzero(allowed)
        items, layers = np.nonzero(self.groups[columns] != EMPTY)
        entries = np.ones(len(items)), (self.groups[columns][items, layers], items)
        rows = vstack([coo_array(entries, (len(self.limits), len(columns))), np.ones((1, len(columns)))])
        limits = LinearConstraint(rows, ub=np.append(self._left(fixed), np.count_nonzero(fixed == EMPTY)))
        gains = _URGENT + 1 + np.isin(columns, first)  # so that the count comes first
        result = milp(-gains, constraints=limits, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0})
        if len(self._solved) >= _REMEMBERED:
            self._solved.clear()
        self._solved[key] = chosen = np.extract(result.x > 0.5, columns)
        return chosen

    @cached_property
    def _solved(self) -> dict[bytes, Indices]:
        return {}


@kernel
def _pick(
    order: Indices, allowed: Mask, fixed: Indices, groups: Indices, limits: Indices, picked: Indices
) -> None:
    """Take each row's allowed items in `order`, while there is an open place and their groups have room."""
    for row in range(order.shape[0]):
        left, room, count = limits.copy(), 0, 0
        for item in fixed[row]:
            if item == EMPTY:
                room += 1
            else:
                for group in groups[item]:
                    if group != EMPTY:
                        left[group] -= 1
        for item in order[row]:
            if count == room:
                break
            fits = allowed[row, item]
            for group in groups[item]:
                fits = fits and (group == EMPTY or left[group] > 0)
            if fits:
                picked[row, count] = item
                count += 1
                for group in groups[item]:
                    if group != EMPTY:
                        left[group] -= 1


@kernel
def _swap_in(ranked: Indices, priority: Floats, groups: Indices, left: Indices, chosen: Indices) -> None:
    """Let each of the `ranked` items in turn replace the lowest of the `chosen` that makes room for it."""
    for member in chosen:
        for group in groups[member]:
            if group != EMPTY:
                left[group] -= 1
    for item in ranked:
        lowest = -1
        for place, member in enumerate(chosen):
            if member == item:
                lowest = -1
                break
            fits = priority[member] < priority[item if lowest < 0 else chosen[lowest]]
            for group in groups[item]:
                fits = fits and (group == EMPTY or left[group] > 0 or group in groups[member])
            if fits:
                lowest = place
        if lowest >= 0:
            for layer in range(groups.shape[1]):
                for group, change in ((groups[chosen[lowest], layer], 1), (groups[item, layer], -1)):
                    if group != EMPTY:
                        left[group] += change
            chosen[lowest] = item
