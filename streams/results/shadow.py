"""Shadow evaluation: scores the live shelf against the clicks that arrive under it."""

import numpy as np

from ...models.arrays import Floats, Indices, Keys, Records
from ...models.data.history import clicked
from ...models.hashing import uniform_hash
from ..records.experiments import COMBK, TRENDING
from ..records.shelves import DEFAULT_SHELF
from ..serving.broadcast import Broadcast
from ..serving.caps import EMPTY
from ..serving.policies import Users
from ..state.salts import AUDIT_SALT


def shadow_counts(
    entries: Records, signs: Floats, owners: Indices, users: Users, broadcast: Broadcast, share: float
) -> dict[str, int]:
    """Count TC (Eq. 20), all clicks, and the delivered clicks of a `share` of the users.

    `owners` gives each entry's position in `users`, whose states are those from before these entries.
    A window costs K scores, hence the sample.
    """
    if (snapshot := broadcast.snapshot) is None:
        return {}
    clicks = clicked(entries)
    items, signs, owners = entries["item"][clicks], signs[clicks], owners[clicks]
    keys: Keys = snapshot.scored.features.items
    on_shelf = np.isin(items, keys)
    marks = {"kset_clicks": on_shelf, "clicks": np.ones(len(items), bool)}
    sampled = on_shelf & (uniform_hash(users.keys, AUDIT_SALT) < share)[owners]
    if sampled.any():
        viewers, viewer_of = np.unique(owners[sampled], return_inverse=True)
        audited = Users(users.keys[viewers], lambda: users.states.take(viewers))
        for arm in (COMBK, TRENDING):
            delivered = marks[f"delivered/{arm}"] = sampled.copy()
            windows = broadcast.policy_of(DEFAULT_SHELF, arm=arm).windows(audited)[viewer_of]
            delivered[sampled] = ((keys[windows] == items[sampled, None]) & (windows != EMPTY)).any(axis=1)
    return {name: max(0, int(signs[marked].sum())) for name, marked in marks.items()}
