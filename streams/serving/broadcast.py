"""Broadcast state: what every partition and API replica needs whole."""

from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from ...models.codec import unpack
from ...models.gnn.encoder import UserEncoder, unit
from ..state.models import Centres, Models
from ..state.store import CENTRES, MODELS, SNAPSHOT
from .policies import FixedPolicy, HoldoutPolicy, PersonalPolicy
from .scoring import user_scorer
from .snapshot import ServingSnapshot

KEYS = (MODELS, CENTRES, SNAPSHOT)


@dataclass(frozen=True)
class Broadcast:
    """The latest models, centres and serving snapshot."""

    models: Models | None = None
    snapshot: ServingSnapshot | None = None
    centres: Centres | None = None
    former: Models | None = None  # those that scored the snapshot, kept until it is replaced

    def apply(self, update: Models | Centres | ServingSnapshot) -> "Broadcast":
        if isinstance(update, Models):
            return replace(self, models=update, former=self._snapshot_models)
        if isinstance(update, Centres):
            return replace(self, centres=update)
        updated = replace(self, snapshot=update)
        return replace(updated, former=updated._snapshot_models)

    def load(self, key: bytes, blob: bytes) -> "Broadcast":
        """Apply the stored update under one of KEYS."""
        if key != SNAPSHOT:
            return self.apply(unpack(blob, Models) if key == MODELS else unpack(blob, Centres))
        updated = self.apply(snapshot := unpack(blob, ServingSnapshot))
        if blob[0] == 1 and snapshot.forecast_version:  # in format 1, the snapshot carried the centres
            return updated.apply(Centres(snapshot.forecast_version, unit(snapshot.scored.features.means)))
        return updated

    @cached_property
    def encoder(self) -> UserEncoder | None:
        """The latest encoder, with the latest centres in its embedding space."""
        if self.models is None:
            return None
        encoder = self.models.click_model.encoder
        if self.centres is None or self.centres.encoder_version != encoder.version:
            return encoder
        return structs.replace(encoder, centres=self.centres.vectors)

    @cached_property
    def policy(self) -> HoldoutPolicy:
        """What shoppers are served."""
        if (snapshot := self.snapshot) is None:
            raise ValueError("there is no K-set yet")
        models = self._snapshot_models
        scorer = user_scorer(models, snapshot.scored) if models and snapshot.kset.items else None
        share = snapshot.settings.ingest.holdout
        return HoldoutPolicy(PersonalPolicy(snapshot, scorer), FixedPolicy.trending(snapshot), share)

    @property
    def _snapshot_models(self) -> Models | None:
        wanted = self.snapshot and self.snapshot.forecast_version
        known = filter(None, (self.models, self.former))
        return next((models for models in known if models.forecast_version == wanted), None)
