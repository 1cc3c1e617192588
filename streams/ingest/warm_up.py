"""Compiles the fold's kernels before the first event."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..records.events import CLICK, ENROL, IMPRESSION, ORDER, REFUND, Events
from ..records.experiments import COMBK, HOLDOUT
from ..records.shelves import DEFAULT_SHELF
from ..serving.broadcast import Broadcast
from ..settings import IngestSettings
from ..state.store import Store
from .partition import Partition


def warm_up() -> None:
    """Fold one event of each kind. Otherwise a new install's first refund would hold up every partition."""
    kinds = [IMPRESSION, CLICK, ORDER, REFUND, ENROL]
    texts = {"user": "u", "item": "i", "shelf": DEFAULT_SHELF, "experiment": HOLDOUT, "arm": COMBK}
    columns = {name: [text] * len(kinds) for name, text in texts.items()}
    events = Events.of(time=np.arange(len(kinds)), type=kinds, **columns)
    with TemporaryDirectory(prefix="combk-") as folder, closing(Store(Path(folder), durable=False)) as store:
        Partition(store, IngestSettings(holdout=0.5)).fold(events, Broadcast())
