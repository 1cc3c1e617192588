"""Shadow evaluation: scores the live shelf against the clicks that arrive under it."""

import numpy as np

from ...models.arrays import Floats, Indices, Keys, Records
from ...models.data.history import clicked
from ...models.hashing import uniform_hash
from ..serving.broadcast import Broadcast
from ..serving.caps import EMPTY
from ..serving.policies import Users, held_out
from ..state.salts import AUDIT_SALT


def shadow_counts(
    entries: Records, signs: Floats, owners: Indices, users: Users, broadcast: Broadcast, share: float
) -> dict[str, int]:
    """Count TC (Eq. 20), the clicks of each arm, and the delivered clicks of a `share` of the users.

    `owners` gives each entry's position in `users`, whose states are those from before these entries.
    A window costs K scores, hence the sample.
    """
    if (snapshot := broadcast.snapshot) is None:
        return {}
    clicks, policy = clicked(entries), broadcast.policy
    items, signs, owners = entries["item"][clicks], signs[clicks], owners[clicks]
    keys: Keys = snapshot.scored.features.items
    on_shelf, held = np.isin(items, keys), held_out(users.keys, policy.share)[owners]
    marks = {"kset_clicks": on_shelf, "arm_clicks/combk": ~held, "arm_clicks/trending": held}
    sampled = on_shelf & (uniform_hash(users.keys, AUDIT_SALT) < share)[owners]
    if sampled.any():
        viewers, viewer_of = np.unique(owners[sampled], return_inverse=True)
        audited = Users(users.keys[viewers], lambda: users.states.take(viewers))
        for name, arm in (("combk", policy.treatment), ("trending", policy.holdout)):
            delivered = marks[f"delivered/{name}"] = sampled.copy()
            windows = arm.windows(audited)[viewer_of]
            delivered[sampled] = ((keys[windows] == items[sampled, None]) & (windows != EMPTY)).any(axis=1)
    return {name: max(0, int(signs[marked].sum())) for name, marked in marks.items()}
