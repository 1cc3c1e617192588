"""The embedded driver: the fold, the trainer and the selector in one process, over one RocksDB."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
import xxhash
from msgspec import structs

from ..models.arrays import Keys
from ..models.codec import pack, unpack
from ..models.data.sample import Progress, TrainingSample, no_progress
from ..models.hashing import keys_of
from .admin import ShelfStatus
from .ingest.partition import STEP_BYTES, Partition
from .records.catalogue import Catalogue
from .records.control import Control
from .records.events import FORGET, Events
from .records.kset import KSet
from .records.rules import ShelfRules
from .selection import selector
from .selection.eligibility import Eligibility
from .selection.explain import Explanation, explain_item
from .selection.kset_history import KSetHistory
from .selection.problem import SelectionProblem, build_problem
from .selection.publication import Publication, decide, wanted_items
from .serving import broadcast
from .serving.broadcast import Broadcast
from .serving.policies import Users, window_items
from .state import store
from .state.aggregates import Aggregates
from .state.dedup import DedupIndex
from .state.models import Models
from .state.setup import Setup
from .state.store import USER, DamagedStoreError, Store, user_key
from .state.stored_settings import EVENT_NAMES, with_limits
from .state.user_sample import SELECTOR_ENTRIES, TRAINER_ENTRIES, FrozenUserSample, UserSample
from .training import trainer

_SWEEP_ROWS = 50_000
_FIRST_STEP, _SHORTEST_STEP = 25_000, 2000  # events

_T = TypeVar("_T")


class Engine:
    """Folds, trains and selects. Each step ends in one atomic write, so after a crash it can be repeated."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        if not self.exists(path):
            if any(path.glob("*.sst")):  # RocksDB would start afresh, and delete them
                raise DamagedStoreError(path, "its file CURRENT is missing")
            if read_only:
                raise ValueError(f"{path} holds no state: make one with `combk run LOG --state {path}`")
            if path.exists() and not (path / "LOG").exists() and any(path.iterdir()):  # RocksDB's first file
                raise ValueError(f"{path} holds other files: give --state a folder of its own")
        self._store, self._step, self._read_only = Store(path, read_only=read_only), _FIRST_STEP, read_only
        self.broadcast = Broadcast()
        for key, blob in zip(broadcast.KEYS, self._store.get(list(broadcast.KEYS)), strict=True):
            if blob:
                self.broadcast = self.broadcast.load(key, blob)

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / "CURRENT").exists()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if not (failure or self._read_only) and self._store.get([store.COMPACTION_DUE])[0]:
                self._store.compact()
                self._store.write({store.COMPACTION_DUE: None})
        finally:
            self._store.close()

    @cached_property
    def setup(self) -> Setup:
        return self._load(store.SETUP, Setup) or Setup()

    @property
    def live(self) -> KSet | None:
        return self.broadcast.snapshot.kset if self.broadcast.snapshot else None

    @property
    def eligibility(self) -> Eligibility:
        """The catalogue and rules, with start and end times read against the watermark."""
        return Eligibility(self.setup.catalogue, self.setup.rules, self._partition.watermark.time)

    def configure(self, setup: Setup) -> None:
        """Store the setup. A ban acts now, in case the steps that lead to the next K-set fail."""
        self._partition = Partition(self._store, setup.settings.ingest)  # refuses another period
        self.setup = self._without_forgotten(setup)
        changes, snapshot = (
            {store.SETUP: pack(self.setup), **self._partition.flush().rows},
            self.broadcast.snapshot,
        )
        publication = Publication()
        if snapshot and self.eligibility.ineligible_among(snapshot.kset.items):
            live, control = snapshot.kset, self._control
            problem = self.problem(wanted_items(live, control))
            publication = decide(live, None, problem, self.eligibility, control, snapshot.settings)
        self._publish(publication, changes)

    def fold(self, events: Events, fingerprints: Keys | None = None) -> Counter[str]:
        """Fold a batch, less the rows whose fingerprints are known. Count what was left out, by reason."""
        skipped: Counter[str] = Counter()
        if fingerprints is not None and len(events):
            unseen = self._dedup.unseen(events.time, fingerprints)
            skipped["already counted"] = len(events) - int(np.count_nonzero(unseen))
            events, fingerprints = events[unseen], fingerprints[unseen]
        done = 0
        while done < len(events):
            step = slice(done, done + self._step)
            part, done = events[step], step.stop
            skipped.update(reject.reason for reject in self._partition.fold(part, self.broadcast))
            changes = self._partition.flush().rows | self._forget(part.user[part.type == FORGET].tolist())
            # A step rewrites the whole history of each user in it, so long histories call for short steps.
            size = sum(len(row) for key, row in changes.items() if row and key.startswith(USER))
            self._step = max(len(part) * STEP_BYTES // max(size, 1), _SHORTEST_STEP)
            if fingerprints is not None:
                horizon = self._partition.watermark.time - self.setup.settings.ingest.idle_limit
                changes |= self._dedup.record(part.time, fingerprints[step], horizon)
            self._store.write(changes)
        return +skipped

    def train(self, progress: Progress = no_progress) -> None:
        """Train on all that has been folded, unless nothing has changed since the last time."""
        events, setup = self.aggregates().arrivals, self.setup
        inputs = _digest(events, structs.replace(setup, rules=ShelfRules()))
        if self._store.get([store.TRAINED]) != [inputs]:
            models = trainer.fit(self.sample(), self.broadcast.models, events, setup.settings, progress)
            if models:
                self.set_models(models, {store.TRAINED: inputs})
            else:
                self._store.write({store.TRAINED: inputs})

    def set_models(self, models: Models, changes: store.Changes | None = None) -> None:
        """Store models, in one write with any other `changes`. A new `version` makes `select` solve again."""
        self._store.write({**(changes or {}), store.MODELS: pack(models)})
        self.broadcast = self.broadcast.apply(models)

    def select(self) -> KSet:
        """Solve, publish as the control allows, return the live K-set. Skipped if no input has changed."""
        models, control, eligibility = self.broadcast.models, self._control, self.eligibility
        inputs = _digest(self.aggregates().arrivals, self.setup, models and models.version, control)
        if self._store.get([store.SELECTED]) != [inputs]:
            self.finish_sweep()
            live, settings = self.live, self.setup.settings
            problem = self.problem(wanted_items(live, control))
            choice = selector.choose(problem, eligibility, live.items if live else [], settings)
            if choice.unmet:
                raise ValueError(choice.unmet)
            publication = decide(live, choice, problem, eligibility, control, settings)
            self._publish(publication, {store.SELECTED: inputs})
        if self.live is None:
            raise ValueError("no K-set has been approved yet: see `combk shelf status`")
        return self.live

    def users(self, ids: Sequence[str]) -> Users:
        """The users as a policy takes them."""
        return Users.of(ids, self._store.get([user_key(user) for user in ids]))

    def windows(self, ids: Sequence[str]) -> list[list[str]]:
        """What each user should see of the live K-set."""
        return window_items(self.broadcast.policy, self.users(ids))

    def finish_sweep(self) -> None:
        """Finish the sweep that a worker would spread over many checkpoints."""
        more = True
        while more:
            more = self._partition.sweep(self.broadcast, _SWEEP_ROWS)
            self._store.write(self._partition.flush().rows)

    def problem(self, wanted: Collection[str] = ()) -> SelectionProblem:
        sample, models = self._user_sample(SELECTOR_ENTRIES), self.broadcast.models
        return build_problem(self.aggregates(), sample, models, self.eligibility, wanted, self.setup.settings)

    def sample(self) -> TrainingSample:
        """What training learns from."""
        setup, users = self.setup, self._user_sample(TRAINER_ENTRIES)
        period = setup.settings.ingest.period
        return trainer.sample_of(users, self.aggregates(), setup.catalogue, setup.user_features, period)

    def aggregates(self) -> Aggregates:
        aggregates = Aggregates.merge(self._partition.aggregate_log.parts())
        if not aggregates.has_items:
            raise ValueError("the state holds no events to choose from: give a log with at least one")
        return aggregates

    def status(self) -> ShelfStatus:
        return ShelfStatus(
            self.eligibility.now, self._control, self.setup.catalogue, self.live, self._history
        )

    def set_control(self, control: Control) -> None:
        self._store.write({store.CONTROL: pack(control)})
        if self.live or control.override(self.eligibility.now) != []:
            self.select()

    def explain(self, item: str) -> tuple[Explanation, Catalogue]:
        sample, eligibility = self._user_sample(SELECTOR_ENTRIES), self.eligibility
        return explain_item(
            item, self.aggregates(), sample, self.broadcast, eligibility
        ), eligibility.catalogue

    def stored_settings(self) -> dict[str, Any]:
        return with_limits(self.setup.settings)

    def change_settings(self, values: Mapping[str, Any]) -> None:
        if EVENT_NAMES in values:
            raise ValueError("--event-name is not stored in a state folder: give it with each log")
        self.configure(structs.replace(self.setup, settings=self.setup.settings.updated(**values)))

    @cached_property
    def _partition(self) -> Partition:
        return Partition(self._store, self.setup.settings.ingest)

    @cached_property
    def _dedup(self) -> DedupIndex:
        return DedupIndex(self._store)

    @property
    def _control(self) -> Control:
        return self._load(store.CONTROL, Control) or Control()

    @property
    def _history(self) -> KSetHistory:
        return self._load(store.HISTORY, KSetHistory) or KSetHistory.of(self.live)

    def _publish(self, publication: Publication, changes: store.Changes) -> None:
        """Write a publication together with other changes."""
        rows, history, updated = dict(changes), self._history, self.broadcast
        if recorded := history.changes(publication, self.live):
            history.apply(recorded)
            rows[store.HISTORY] = pack(history)
        for key, update in ((store.CENTRES, publication.centres), (store.SNAPSHOT, publication.snapshot)):
            if update:
                rows[key], updated = pack(update), updated.apply(update)
        self._store.write(rows)
        self.broadcast = updated

    def _forget(self, users: list[str]) -> dict[bytes, bytes]:
        """Return the rows that drop these users' side features, and keep a later file from restoring them."""
        if not users:
            return {}
        gone = set(users)
        features = {user: row for user, row in self.setup.user_features.items() if user not in gone}
        self.setup = structs.replace(self.setup, user_features=features)
        return {
            store.SETUP: pack(self.setup),
            store.COMPACTION_DUE: b"1",
            store.FORGOTTEN: pack(np.union1d(self._forgotten, keys_of(users))),
        }

    def _without_forgotten(self, setup: Setup) -> Setup:
        """Leave out the side features of forgotten users, unless they have started a new history."""
        given = setup.user_features
        forgotten = list(compress(given, np.isin(keys_of(given), self._forgotten)))
        gone = set(compress(forgotten, self.users(forgotten).states.histories.lengths == 0))
        return structs.replace(setup, user_features={user: given[user] for user in given if user not in gone})

    @property
    def _forgotten(self) -> Keys:
        stored = self._load(store.FORGOTTEN, np.ndarray)
        return keys_of(()) if stored is None else stored

    def _user_sample(self, entries: int) -> FrozenUserSample:
        sample = UserSample(entries)
        sample.follow(self._store.scan(USER))
        return sample.snapshot()

    def _load(self, key: bytes, kind: type[_T]) -> _T | None:
        stored = self._store.get([key])[0]
        return unpack(stored, kind) if stored else None


def _digest(*inputs: object) -> bytes:
    return xxhash.xxh3_128_digest(msgspec.msgpack.encode(inputs, order="sorted"))
