"""The admin that follows a shop's topics."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from combk.streams.admin.edits import Load, RulesFile
from combk.streams.admin.office import BackOffice
from combk.streams.admin.search import Query
from combk.streams.kafka import admin as kafka_admin
from combk.streams.kafka import topics as kafka_topics
from combk.streams.kafka.broker import Broker
from combk.streams.records.catalogue_changes import CatalogueChanges
from combk.streams.records.rules import ShopRules
from combk.streams.services import live_admin
from combk.streams.services.admin import KafkaShopAdmin
from combk.streams.services.live_admin import LiveShopAdmin
from tests.support import wire
from tests.support.broker import Kafka
from tests.support.services import wait
from tests.support.shops import HOUR, START, tastes


def load(admin, author, *items):
    changes = CatalogueChanges({item: {"name": f"The {item}"} for item in items})
    return admin.revise(Load(action="load", author=author, catalogue=changes), author)


def test_it_follows_a_live_shop_reads_its_own_writes_and_overwrites_nobodys(shop, start, tmp_path):
    clicks = tastes(600)
    clicks = replace(clicks, time=clicks.time + time.time() - START - 6 * HOUR)
    records = zip(clicks.user, clicks.encode(), strict=True)
    wire.send(shop, "events", [{"key": user.encode(), "value": value} for user, value in records])
    services = start("worker"), start("selector", "--k", 12, "--w", 3, "--interval", "1s")
    with LiveShopAdmin(shop, tmp_path / "console") as admin:
        office, command = BackOffice(admin), KafkaShopAdmin(shop)
        wait(
            lambda: admin.problem() is None and admin.aggregates().events == 600 and office.shelf().cards,
            *services,
        )
        [shopper] = office.shoppers(1)
        assert ((window := office.window("default", shopper)).known, len(window.cards)) == (True, 3)
        best = office.shelf().cards[0].item.item
        assert office.find(best) == best
        draft = ShopRules(banned=(best,))
        assert [card.item.item for card in office.assess(draft).went] == [best]

        admin.revise(Load(action="ban", author="ann", rules=RulesFile(draft, "draft")), "ann")
        assert [(each.author, each.action) for each in office.history()] == [("ann", "ban")]
        assert best not in [card.item.item for card in office.window("default", shopper).cards]

        load(command, "bob", "kettle")  # which an edit must see, however soon it comes
        with ThreadPoolExecutor(2) as pool:
            numbers = [each.number for each in pool.map(load, [admin] * 2, "cd", ("mug", "pan"))]
        assert sorted(numbers) == [3, 4]
        assert office.search(Query(text="the")).total == len(command.shop().catalogue) == 3
        with (
            pytest.raises(OSError, match="in use by another console"),
            LiveShopAdmin(shop, tmp_path / "console"),
        ):
            pass
    assert [
        path for path in (tmp_path / "console").iterdir() if path.is_dir()
    ] == []  # no shopper stays on disk


def test_it_says_when_the_broker_is_away_and_recovers(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(kafka_admin, "CONNECT_SECONDS", 0)
    monkeypatch.setattr(live_admin, "AWAY_SECONDS", 2)
    kafka = Kafka(tmp_path / "kafka")  # one of its own, to stop
    with LiveShopAdmin(Broker(broker=kafka.address, partitions=1)) as admin:
        wait(lambda: "cannot use Kafka" in admin.problem())
        with pytest.raises(ConnectionError, match="cannot use Kafka"):
            admin.shop()
        with kafka:
            wait(lambda: admin.problem() is None)
            monkeypatch.setattr(live_admin, "AWAY_SECONDS", 60)
            load(admin, "ann", "kettle")
            monkeypatch.setattr(live_admin, "AWAY_SECONDS", 2)
            kafka.stop(kill=True)
            assert "has not answered" in wait(admin.problem)
            assert list(admin.shop().catalogue) == ["kettle"]
            with pytest.raises(ConnectionError, match="nothing was changed"):
                load(admin, "ann", "mug")
            kafka.start()
            wait(lambda: admin.problem() is None)
            monkeypatch.setattr(live_admin, "AWAY_SECONDS", 60)
            assert load(admin, "ann", "pan").number == 2
            assert list(admin.shop().catalogue) == ["kettle", "pan"]


def test_it_starts_afresh_when_the_topics_are_deleted(shop, monkeypatch):
    monkeypatch.setattr(kafka_topics, "WATCH_SECONDS", 0.2)
    monkeypatch.setattr(live_admin, "_RETRY_SECONDS", 0.2)
    threads = set(threading.enumerate())
    with LiveShopAdmin(shop) as admin:
        wait(lambda: admin.problem() is None)
        load(admin, "ann", "kettle")
        with closing(kafka_admin.connect(shop)) as client:
            client.delete_topics([shop.topic("catalogue")])
        wait(lambda: admin.problem() is None and not admin.shop().catalogue)
    with pytest.raises(ConnectionError, match="no longer"):
        admin.shop()
    wait(lambda: threads.issuperset(threading.enumerate()), timeout=30)
