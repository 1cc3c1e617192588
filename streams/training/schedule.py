"""When a training is due."""

from dataclasses import dataclass

from ..settings import ModelSettings, Settings
from ..state.models import Models

# A network that only gives the groups is trained again when the events have grown so much, or after so long.
GROUPS_GROWTH, GROUPS_PERIODS = 4, 24


@dataclass(frozen=True)
class TrainingInputs:
    """What a training ran on, or would run on now."""

    events: int
    time: float  # the traffic clock's `now`
    settings: ModelSettings
    objectives: tuple[str, ...] = ()  # that the rules give to shelves

    @classmethod
    def of(
        cls, models: Models | None, settings: ModelSettings, objectives: tuple[str, ...] = ()
    ) -> "TrainingInputs | None":
        """What published models were trained on, or None if they are not what the settings ask for."""
        wanted = settings.objective, settings.groups, settings.dimension
        if models is None or (models.objective, *models.click_model.encoder.centres.shape) != wanted:
            return None
        return cls(models.events, models.time, settings, objectives) if models.serve(objectives) else None


def click_model_is_due(models: Models, events: int, now: float, settings: Settings) -> bool:
    """Where the response model ranks alone, the click model only gives the groups, and they change slowly."""
    if models.click_settings != settings.model or events >= GROUPS_GROWTH * models.click_events:
        return True
    return now >= models.click_model.time + GROUPS_PERIODS * settings.ingest.period


def is_due(last: TrainingInputs | None, now: TrainingInputs, has_model: bool, period: float) -> bool:
    """Until there is a model, at any new event. Then when the events double or a period passes.

    New settings make one due at once.
    """
    if not now.events:
        return False
    if last is None or (last.settings, last.objectives) != (now.settings, now.objectives):
        return True
    if not has_model:
        return now.events > last.events
    return now.events >= 2 * last.events or now.time >= last.time + period
