import asyncio
import subprocess
import time
from contextlib import closing

import msgspec
import pytest
from click.testing import CliRunner
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
)

from combk.ops.cli.main import main
from combk.streams.client import follow
from combk.streams.kafka.broker import Broker
from combk.streams.kafka.external_consumer import ExternalConsumer
from combk.streams.services.topics import check_events_topic, ensure_topics
from tests.support.broker import Kafka, free_port, missing_tool
from tests.support.cli import combk
from tests.support.services import Service
from tests.support.wire import NOON, kset_message, read, send

pytestmark = pytest.mark.broker

SECRET = "correct-horse"
LIMITED = (
    "lodger",
    "documented",
    "groupless",
    "idless",
    "reader",
    "unaltering",
)  # users who have only what a test grants
TOPIC_RIGHTS = ("READ", "WRITE", "CREATE", "DESCRIBE", "DESCRIBE_CONFIGS")


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker whose listener wants TLS, a client certificate and a password."""
    if tool := missing_tool():
        pytest.skip(f"Kafka needs `{tool}`")
    folder = tmp_path_factory.mktemp("secured")
    key, cert, both = (folder / name for name in ("key.pem", "cert.pem", "both.pem"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    both.write_text(key.read_text() + cert.read_text())
    properties = {
        "inter.broker.listener.name": "PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": cert,
        "listener.name.secure.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            + "".join(f'user_{user}="{SECRET}" ' for user in ("shop", *LIMITED))
            + ";"
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:shop",
    }
    with Kafka(folder, listeners={"SECURE": "SASL_SSL"}, properties=properties) as kafka:
        files = {"tls_ca": str(cert), "tls_cert": str(cert), "tls_key": str(key)}
        yield Broker(
            broker=kafka.addresses["SECURE"], partitions=2, sasl_user="shop", sasl_password=SECRET, **files
        )


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("combk.streams.kafka.admin.CONNECT_SECONDS", 1)


def variables(broker):
    given = msgspec.structs.asdict(broker)
    return {f"COMBK_{name.upper()}": str(value) for name, value in given.items() if value}


def granted(secured, user, topics=TOPIC_RIGHTS, groups=("READ",), ids=("WRITE",), name=""):
    """Give a user rights under their own prefix. Return the broker for them, and for the superuser."""
    rights = {"TOPIC": topics, "GROUP": groups, "TRANSACTIONAL_ID": ids}
    acls = [
        ACL(
            f"User:{user}",
            "*",
            ACLOperation[right],
            ACLPermissionType.ALLOW,
            ResourcePattern(ResourceType[kind], f"{user}-{name}", ACLResourcePatternType.PREFIXED),
        )
        for kind in rights
        for right in rights[kind]
    ]
    with closing(KafkaAdminClient(**secured.client_options())) as admin:
        assert not admin.create_acls(acls)["failed"]
    superuser = msgspec.structs.replace(secured, topic_prefix=f"{user}-")
    return msgspec.structs.replace(superuser, sasl_user=user), superuser


@pytest.mark.parametrize(
    ("user", "lacking", "service", "message"),
    [
        ("groupless", "groups", "selector", "refused access to a consumer group"),
        ("idless", "ids", "selector", "refused access to a transactional id"),
    ],
)
def test_a_service_that_lacks_an_acl_exits_with_the_cause(secured, tmp_path, user, lacking, service, message):
    broker, _ = granted(secured, user, **{lacking: ()})
    with Service(tmp_path / "log", service, env=variables(broker)) as running:
        while running.process.poll() is None and lacking == "groups":
            assert not running.ready()
            time.sleep(0.1)
        assert running.process.wait(120) == 1
    assert message in running.log.read_text().splitlines()[-1]


def test_following_needs_only_the_right_to_read_kset(secured):
    broker, superuser = granted(secured, "reader", topics=["READ"], groups=(), ids=(), name="kset")
    ensure_topics(superuser)
    send(superuser, "kset", [{"key": b"kset", "value": kset_message(7)}])
    assert next(follow(broker)).version == 7
    with pytest.raises(ConnectionError, match="refused access to a topic"):
        next(follow(msgspec.structs.replace(broker, topic_prefix="other-")))


def test_a_topic_of_the_shops_needs_only_the_right_to_read_it(secured):
    broker, superuser = granted(secured, "lodger", topics=["READ"], groups=(), ids=(), name="clicks")
    with closing(KafkaAdminClient(**superuser.client_options())) as admin:
        admin.create_topics({"lodger-clicks": {}}, wait_for_metadata=True)
    send(superuser, "clicks", [{"value": b"theirs"}])
    check_events_topic(broker, "lodger-clicks")

    async def first_record():
        consumer, records = ExternalConsumer(broker, 1, lambda: "lodger-clicks", {}), []
        consumer.open(0, {})
        running = asyncio.create_task(consumer.run(lambda _, fetch: records.extend(fetch.records)))
        while not (records or running.done()):
            await asyncio.sleep(0.05)
        running.cancel()
        await asyncio.wait([running])
        return records[0].value

    assert asyncio.run(asyncio.wait_for(first_record(), 60)) == b"theirs"


def test_a_policy_that_we_may_not_mend_is_refused(secured):
    broker, superuser = granted(secured, "unaltering")
    with closing(KafkaAdminClient(**superuser.client_options())) as admin:
        admin.create_topics({broker.topic("kset"): {}}, wait_for_metadata=True)
    with pytest.raises(ValueError, match=r"kset has cleanup\.policy=delete.*refused the change"):
        ensure_topics(broker)


def test_a_wrong_password_is_called_that(secured):
    wrong = variables(msgspec.structs.replace(secured, sasl_password="wrong-horse"))
    for command in ("worker", "tail"):
        message = combk(command, env=wrong, fails=True)
        assert "refused the user name or password" in message
        assert "horse" not in message


def test_tls_sasl_and_the_documented_acls_serve_every_client(secured, tmp_path):
    secured, _ = granted(secured, "documented")
    env = variables(secured)
    log = tmp_path / "log.csv"
    log.write_text("user,item,time\n" + "".join(f"u{n},sku{n % 3},{NOON + n}\n" for n in range(20)))
    with (
        Service(tmp_path / "log", "worker", "--state", tmp_path / "state", env=env) as worker,
        Service(tmp_path / "log", "selector", "--interval", "1s", env=env) as selector,
    ):
        sent = CliRunner().invoke(main, ["replay", str(log)], env=env)
        assert sent.exit_code == 0, sent.output
        worker.wait(lambda: worker.metric("combk_events_total") == 20)
        selector.wait(lambda: read(secured, "kset"))
        shown = CliRunner().invoke(main, ["tail", "--once"], env=env)
        assert "sku" in shown.output
    assert SECRET not in worker.log.read_text() + repr(secured) + sent.output + shown.output


@pytest.mark.parametrize("wrong", [{"tls_ca": None}, {"tls_cert": None, "tls_key": None}])
def test_a_failed_handshake_gives_a_plain_message(secured, impatient, wrong):
    with pytest.raises(ConnectionError, match="cannot use Kafka at"):
        ensure_topics(msgspec.structs.replace(secured, **wrong))


@pytest.mark.parametrize("command", [["worker"], ["tail"], ["replay", "log.csv"]])
def test_an_unreachable_broker_gives_a_plain_message(impatient, command):
    address = f"127.0.0.1:{free_port()}"
    result = CliRunner().invoke(main, [*command, "--broker", address])
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: cannot use Kafka at {address}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"broker": "kafka"}, "not HOST:PORT"),
        ({"broker": f"kafka://shop:{SECRET}@127.0.0.1:9092"}, "not HOST:PORT"),
        ({"sasl_password": SECRET}, "needs both"),
        ({"tls_ca": "absent.pem"}, r"cannot load absent\.pem"),
    ],
)
def test_bad_settings_are_named_without_the_secret(settings, message):
    with pytest.raises(ValueError, match=message) as failure:
        Broker(**settings).client_options()
    assert SECRET not in str(failure.value)
