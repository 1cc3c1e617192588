import json
import runpy

import pytest
from jsonschema import Draft202012Validator

from combk.streams.records.decoding import decode, type_codes
from tests.support.tools import ROOT

SCHEMAS = ROOT / "docs" / "schemas"


def test_the_committed_schemas_are_the_generated_ones():
    rendered = runpy.run_path(str(SCHEMAS / "generate.py"))["render"]()
    committed = {path: path.read_text() for path in SCHEMAS.glob("*.json")}
    assert committed == rendered, "run `python docs/schemas/generate.py`"
    for text in rendered.values():
        Draft202012Validator.check_schema(json.loads(text))


@pytest.mark.parametrize(
    ("event", "valid"),
    [
        ({"user": "u1", "item": "sku9", "time": "2026-03-01T12:00:00Z", "behaviour": {"dwell": 31.5}}, True),
        ({"user": 7, "item": 9, "time": 1772366400, "type": "order", "amount": 3, "own": "field"}, True),
        ({"user": "u1", "time": 1772366400, "type": "forget"}, True),
        ({"user": "u1", "time": 1772366400, "items": [{"item": "sku9", "position": 2}]}, True),
        ({"user": "u1", "time": 1772366400, "item": "sku9", "items": 3}, True),
        ({"user": "u1", "time": 1772366400, "items": [{"id": "sku9"}]}, False),
        ({"user": "u1", "time": 1772366400, "item": "sku9", "position": 1.5}, False),
        ({"user": "u1", "time": 1772366400}, False),
        ({"user": "u1", "item": None, "time": 1772366400, "type": "order"}, False),
        ({"user": "", "item": "sku9", "time": 1772366400}, False),
        ({"user": "u1", "item": "sku9"}, False),
        ({"user": "u1", "item": "sku9", "time": 1772366400, "behaviour": {"dwell": "long"}}, False),
    ],
)
def test_the_events_schema_agrees_with_the_workers(event, valid):
    assert Draft202012Validator(json.loads((SCHEMAS / "events.json").read_text())).is_valid(event) == valid
    assert len(decode([json.dumps(event).encode()], type_codes({})).events) == valid
