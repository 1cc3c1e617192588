"""When a training is due."""

from dataclasses import dataclass

from ..settings import ModelSettings
from ..state.models import Models


@dataclass(frozen=True)
class TrainingInputs:
    """What a training ran on, or would run on now."""

    events: int
    time: float  # the traffic clock's `now`
    settings: ModelSettings

    @classmethod
    def of(cls, models: Models | None, settings: ModelSettings) -> "TrainingInputs | None":
        """What published models were trained on, or None if they are not what the settings ask for."""
        wanted = settings.objective, settings.groups, settings.dimension
        if models is None or (models.objective, *models.click_model.encoder.centres.shape) != wanted:
            return None
        return cls(models.events, models.click_model.time, settings)


def is_due(last: TrainingInputs | None, now: TrainingInputs, has_model: bool, period: float) -> bool:
    """Until there is a model, at any new event. Then when the events double or a period passes.

    New settings make one due at once.
    """
    if not now.events:
        return False
    if last is None or last.settings != now.settings:
        return True
    if not has_model:
        return now.events > last.events
    return now.events >= 2 * last.events or now.time >= last.time + period
