"""The simulated shop, with a short history."""

from xml.etree import ElementTree

import pytest
from msgspec import structs

from combk.ops.console.demo import running
from combk.ops.console.demo.pictures import picture
from combk.ops.console.demo.products import RANGE, Article
from combk.streams.admin.edits import Load, RulesFile
from combk.streams.admin.office import BackOffice
from combk.streams.admin.results import experiments_of, results_of
from combk.streams.records.catalogue import Item
from combk.streams.records.catalogue_changes import CatalogueChanges
from combk.streams.records.rules import WindowRules


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with running(tmp_path_factory.mktemp("demo") / "shop", live=False, days=2) as shop:
        yield shop


def test_it_opens_on_full_shelves_with_results_campaigns_and_an_experiment(shop):
    office = BackOffice(shop.admin)
    assert [len(office.shelf(name).cards) for name in ("default", "gifts")] == [48, 16]
    assert (office.shelf().kset.campaigns, office.shelf().kset.fallback) == (["Get moving"], False)
    assert [line for line in office.review() if "ended" not in line] == []
    names = [each.name for each in office.shop().catalogue.values()]
    assert len(set(names)) == len(names) == 400
    total = results_of(shop.admin).total
    assert total.showings > total.clicks > total.orders > 0
    [experiment] = experiments_of(shop.admin)
    assert (experiment.state, [arm.users > 100 for arm in experiment.arms]) == ("running", [True, True])


def test_shoppers_are_shown_what_is_published_and_click_on_it(shop):
    new = {place: f"teapot {place}" for place in range(1, 7)}
    rules = structs.replace(shop.admin.shop().merchandising.rules, window=WindowRules(slots=new))
    changes = CatalogueChanges({item: {"price": 20.0} for item in new.values()})
    load = Load(action="launch", author="ann", catalogue=changes, rules=RulesFile(rules, "draft"), force=True)
    shop.admin.revise(load, "ann")
    for _ in range(24):  # few come at night
        shop.step()
        rows = [each for each in results_of(shop.admin).items if each.item in new.values()]
        if any(each.clicks for each in rows):
            break
    assert len(rows) == 6
    assert sum(each.showings for each in rows) > sum(each.clicks for each in rows) > 0


def test_every_product_has_a_picture_of_its_own():
    products = [product for category in RANGE.categories for product in category.products]
    pictures = {picture(Article(Item("a"), product, "#336699")) for product in products}
    assert len(pictures) == len(products)
    for each in pictures:
        tags = {node.tag.rpartition("}")[2] for node in ElementTree.fromstring(each).iter()}
        assert tags <= {"svg", "g", "rect", "circle", "ellipse", "path"}
