"""Creates topics, checks those that others made, and watches them."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec

from .admin import connect
from .broker import Broker
from .errors import CLIENT_ERRORS, is_fatal

log = logging.getLogger(__name__)

OLDEST_BROKER = "3.3"

WATCH_SECONDS = 5.0
_READ_SETTINGS = (
    "cleanup.policy",
    "max.message.bytes",
    "retention.ms",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "unclean.leader.election.enable",
)
_REFUSED_SETTING = (errors.InvalidConfigurationError, errors.PolicyViolationError, errors.InvalidRequestError)


@dataclass(frozen=True)
class TopicSpec:
    """What a topic must be."""

    partitions: int  # if it is new
    compacted: bool
    batch_bytes: int | None = None  # the largest batch that is written to it
    optional: Mapping[str, str] = field(default_factory=dict)  # settings that a managed Kafka may refuse


@dataclass(frozen=True)
class TopicState:
    """A topic as Kafka describes it."""

    id: str  # one that is deleted and made again has another
    partitions: int
    settings: dict[str, str]

    @property
    def tombstone_seconds(self) -> float:
        """Compaction may drop a tombstone after this long. A reader that has been away longer misses it."""
        return int(self.settings.get("delete.retention.ms", 86_400_000)) / 1000


def describe(admin: KafkaAdminClient, broker: Broker, names: Iterable[str]) -> dict[str, TopicState]:
    """Those of the topics that exist. Raises a passing KafkaError while one is half made."""
    wanted = {broker.topic(name): name for name in names}
    found = _existing(admin, broker, list(wanted))
    keys = dict.fromkeys(_READ_SETTINGS)
    resources = [ConfigResource(ConfigResourceType.TOPIC, name, keys) for name in found]
    configs = admin.describe_configs(resources, config_filter="all")["topic"] if resources else {}
    states = {}
    for name, topic in found.items():
        if not configs[name]:  # kafka-python drops the error code; a broker that lags gives none either
            raise errors.KafkaError(f"cannot read the settings of {name}: it needs the ACL DescribeConfigs")
        settings = {key: each["value"] for key, each in configs[name].items() if each["value"] is not None}
        states[wanted[name]] = TopicState(str(topic["topic_id"]), len(topic["partitions"]), settings)
    return states


def look_up(admin: KafkaAdminClient, broker: Broker, topic: str) -> tuple[str, int] | None:
    """The id of a topic with this full name, and its number of partitions. It needs only the ACL Describe."""
    found = _existing(admin, broker, [topic]).get(topic)
    return (str(found["topic_id"]), len(found["partitions"])) if found else None


def ensure(admin: KafkaAdminClient, broker: Broker, specs: Mapping[str, TopicSpec]) -> dict[str, TopicState]:
    """Create the topics that are missing, and mend or refuse any whose settings would lose records."""
    states = describe(admin, broker, specs)
    if missing := {broker.topic(name): spec for name, spec in specs.items() if name not in states}:
        _create(admin, broker, missing)
        admin.wait_for_topics(list(missing))
        states = describe(admin, broker, specs)
    for name, spec in specs.items():
        if name not in states:  # the broker that was asked this time has not heard of it yet
            raise errors.UnknownTopicOrPartitionError(broker.topic(name))
        if faults := _faults(states[name], spec):
            _mend(admin, broker.topic(name), states[name], spec, faults)
    return states


def has_records(admin: KafkaAdminClient, topic: str, partitions: int) -> bool:
    """Whether anything was ever written to the topic."""
    latest = {TopicPartition(topic, number): OffsetSpec.LATEST for number in range(partitions)}
    return any(end.offset for end in admin.list_partition_offsets(latest).values())


class TopicMonitor:
    """Keeps `states` current, and fails if a topic is deleted, grows, or is set to lose records."""

    def __init__(self, broker: Broker, specs: Mapping[str, TopicSpec], states: dict[str, TopicState]) -> None:
        self.broker, self.states, self._specs = broker, dict(states), specs
        self._admin: KafkaAdminClient | None = None
        self._suspicion = ""

    async def run(self) -> None:
        thread = ThreadPoolExecutor(1, "topics")  # so that the client is closed after the look in hand
        try:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                await asyncio.wrap_future(thread.submit(self._look))
        finally:
            thread.submit(self._disconnect)
            thread.shutdown(wait=False)

    def _look(self) -> None:
        try:
            self._admin = self._admin or connect(self.broker)
            found = describe(self._admin, self.broker, self._specs)
        except CLIENT_ERRORS as error:
            if is_fatal(error):
                raise
            log.warning("Cannot check the topics: %s", error)
            self._disconnect()
            return
        change = next(filter(None, (self._change(name, found.get(name)) for name in self._specs)), "")
        if change and change == self._suspicion:  # one broker alone may be behind, as it starts
            raise ValueError(f"{change} while this service was using it")
        self._suspicion = change
        if change:
            self._disconnect()
        else:
            self.states = found

    def _change(self, name: str, now: TopicState | None) -> str:
        topic, before = f"topic {self.broker.topic(name)}", self.states[name]
        if now is None or now.id != before.id:
            return f"{topic} was deleted"
        if now.partitions > before.partitions:
            return f"{topic} was given more partitions"
        faults = _faults(now, self._specs[name])
        return f"{topic} was set to {_spelled({key: now.settings[key] for key in faults})}" if faults else ""

    def _disconnect(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            admin.close()


def _existing(admin: KafkaAdminClient, broker: Broker, topics: list[str]) -> dict[str, dict[str, Any]]:
    found = {}
    for topic in admin.describe_topics(topics):
        if (error := errors.for_code(topic["error_code"])) is errors.NoError:
            if not topic.get("topic_id"):
                raise ValueError(f"Kafka at {broker.broker} is too old: combk needs {OLDEST_BROKER} or later")
            found[topic["name"]] = topic
        elif error is not errors.UnknownTopicOrPartitionError:
            raise error(topic["name"])
    return found


def _policy(spec: TopicSpec) -> dict[str, str]:
    return {"cleanup.policy": "compact" if spec.compacted else "delete"}


def _faults(state: TopicState, spec: TopicSpec) -> dict[str, str]:
    """The settings that have to change, with the values that they need."""
    faults = _policy(spec) if state.settings["cleanup.policy"] != _policy(spec)["cleanup.policy"] else {}
    if spec.batch_bytes and int(state.settings.get("max.message.bytes", spec.batch_bytes)) < spec.batch_bytes:
        faults["max.message.bytes"] = str(spec.batch_bytes)
    return faults


def _create(admin: KafkaAdminClient, broker: Broker, specs: Mapping[str, TopicSpec]) -> None:
    def attempt(settings: Mapping[str, Mapping[str, str]], *, trial: bool = False) -> dict[str, Any]:
        """Return the topics whose settings were refused."""
        shape = {"replication_factor": broker.replication or -1}
        wanted = {
            name: shape
            | {"num_partitions": specs[name].partitions, "configs": _policy(specs[name]) | {**own}}
            for name, own in settings.items()
        }
        refused = {}
        for topic in admin.create_topics(wanted, validate_only=trial, raise_errors=False)["topics"]:
            error = errors.for_code(topic["error_code"])
            why = f"cannot create topic {topic['name']}: {topic['error_message'] or error.__name__}"
            if error in _REFUSED_SETTING and settings[topic["name"]]:
                refused[topic["name"]] = topic["error_message"]
            elif error not in (errors.NoError, errors.TopicAlreadyExistsError):  # services start together
                raise error(why) if error.retriable or is_fatal(error()) else ValueError(why)
        return refused

    for name in attempt({name: spec.optional for name, spec in specs.items()}):
        optional = specs[name].optional.items()
        taken = {key: value for key, value in optional if not attempt({name: {key: value}}, trial=True)}
        log.info("Kafka refuses %s for %s", ", ".join(specs[name].optional.keys() - taken.keys()), name)
        if attempt({name: taken}):
            attempt({name: {}})


def _mend(
    admin: KafkaAdminClient, topic: str, state: TopicState, spec: TopicSpec, faults: Mapping[str, str]
) -> None:
    """Correct a topic's settings, or raise. A client may have auto-created it with the broker's defaults."""

    def alter(settings: Mapping[str, str]) -> str:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, dict(settings))
        return str(admin.alter_configs([resource], raise_on_unknown=False)["topic"][topic])

    wrong = _spelled({key: state.settings[key] for key in faults})
    problem = f"topic {topic} has {wrong}, which would lose records"
    if "cleanup.policy" in faults and has_records(admin, topic, state.partitions):
        raise ValueError(f"{problem}: set {_spelled(faults)}, or choose another --topic-prefix")
    if (answer := alter(faults)) != "OK":  # kafka-python returns the error, and does not raise it
        raise ValueError(f"{problem}, and Kafka refused the change ({answer}): set {_spelled(faults)}")
    for key, value in spec.optional.items():
        alter({key: value})


def _spelled(settings: Mapping[str, str]) -> str:
    return " and ".join(f"{key}={value}" for key, value in settings.items())
