"""What the trainer exports to Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

from ..state.models import Models

_TRAIN_BUCKETS = (1, 2.5, 5, 10, 20, 40, 80, 160, 320)


class TrainerMetrics:
    def __init__(self) -> None:
        self.duration = Histogram("combk_train_duration_seconds", "One training.", buckets=_TRAIN_BUCKETS)
        self.outcomes = Counter("combk_trainings", "Trainings.", ["outcome"])
        for outcome in ("published", "declined"):
            self.outcomes.labels(outcome)
        self.objective_unmet = Gauge(
            "combk_objective_unmet", "1 while the events lack what the objective needs."
        )
        self._version = Gauge("combk_model_version", "Version of the live model.")
        self._time = Gauge("combk_model_published_timestamp_seconds", "When it came out.")
        self._auc = Gauge("combk_model_auc", "Held-out AUC of Eqs. 10 and 16.", ["head"])
        self._calibration = Gauge(
            "combk_model_calibration_ratio", "Held-out clicks forecast over clicks seen."
        )
        self._trust = Gauge(
            "combk_response_weight_ratio", "The response model's weight against the forecast."
        )
        self._gain = Gauge(
            "combk_response_personal_gain", "Held-out log-likelihood per click from personalising."
        )
        for head in ("user", "group"):
            self._auc.labels(head)

    def live(self, models: Models, published: float) -> None:
        quality, response = models.click_model.quality, models.response_model
        self._version.set(models.version)
        self._time.set(published)
        self._auc.labels("user").set(quality.auc_user or 0)
        self._auc.labels("group").set(quality.auc_group or 0)
        self._calibration.set(quality.calibration or 0)
        self._trust.set(models.trust)
        self._gain.set((response and response.quality.personal_gain) or 0)
