"""Windows for a list of shoppers, or for all of them, as the API would give them now."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ..records.experiments import EXTERNAL, shelf_of_arm
from ..serving.arms import Assignment, assign, running
from ..serving.policies import Users, window_items
from .interface import Serving

_BATCH = 5000


class Windows(NamedTuple):
    ids: list[str]
    items: list[list[str]]  # none for a shopper who gets the shop's own shelf
    assignments: list[Assignment]

    def arms(self) -> dict[str, list[str | None]]:
        """Each shopper's `experiment`, `arm` and `shelf`, or nothing where none is running."""
        is_split = self.assignments and self.assignments[0].experiment
        return {
            name: [getattr(each, name) for each in self.assignments]
            for name in ("experiment", "arm", "shelf")
            if is_split
        }


def windows_of(serving: Serving, name: str, ids: Iterable[str], *, split: bool = True) -> Iterator[Windows]:
    """Return batches of ids with their windows. Unless they are `split` by experiments, all get combk's."""
    shop, broadcast, remaining, now = serving.shop, serving.broadcast, iter(ids), serving.shop.now
    experiments = running(shop.merchandising.rules, name, broadcast.snapshots, now) if split else []
    sources = {name, *(shelf_of_arm(arm, name) for each in experiments for arm in each.arms)} - {EXTERNAL}
    for shelf in map(shop.shelf, sources):
        if shelf.live:
            broadcast = broadcast.apply(shelf.as_served())
    broadcast.policy_of(name)  # refuses a shelf without a K-set now, and not at the first batch

    def serve(batch: list[str]) -> Windows:
        users, states = serving.users.resolve(batch)
        assignments = assign(experiments, name, users, lambda: serving.users.enrolments(users), now)
        members, windows = defaultdict(list), [list[str]() for _ in batch]
        for place, each in enumerate(assignments):
            if each.shelf != EXTERNAL:
                members[each.shelf, each.arm].append(place)
        for (shelf, arm), places in members.items():
            served = Users.of([users[at] for at in places], [states[at] for at in places])
            for place, items in zip(
                places, window_items(broadcast.policy_of(shelf, arm=arm), served), strict=True
            ):
                windows[place] = items
        return Windows(batch, windows, assignments)

    return map(serve, iter(lambda: list(islice(remaining, _BATCH)), []))
