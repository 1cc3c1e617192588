"""One simulated shop's visits, written as our own records and as each tracker's spec has them."""

import json
import random
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

from combk.streams.records.layouts import TRACKERS

START = 1_772_323_200
AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
)
PAGE = "https://shop.example/deals"
ECOMMERCE = "iglu:com.snowplowanalytics.snowplow.ecommerce"


@dataclass(frozen=True)
class Action:
    kind: str  # one of our types
    device: str  # the anonymous id
    user: str | None  # once signed in
    time: float
    id: str  # of the message
    lines: tuple[tuple[int, int], ...] = ()  # each item's number and quantity
    order: str | None = None


def price(item):
    return 2.5 + item % 40


def visits(count, *, users, items, shown=10, seconds=6 * 3600, seed=0):
    """Each visit sees a list, clicks, and may order or be refunded. One shopper in three signs in."""
    rng, signed_in, actions = random.Random(seed), set(), []

    def act(kind, shopper, time, lines=(), order=None):
        user = f"u{shopper}" if shopper in signed_in else None
        message = str(uuid.UUID(int=rng.getrandbits(128)))
        actions.append(Action(kind, f"{shopper}.1700000000", user, round(time, 3), message, lines, order))

    for visit in range(count):
        shopper, time, step = rng.randrange(users), START + seconds * visit / count, seconds / count / 10
        liked = [(shopper % 4 * items // 4 + int(rng.expovariate(20 / items))) % items for _ in range(3)]
        liked = list(dict.fromkeys(liked))
        if shown:
            listed = list(dict.fromkeys([*liked, *rng.sample(range(items), shown)]))[:shown]
            act("impression", shopper, time, tuple((item, 1) for item in rng.sample(listed, shown)))
        for place, item in enumerate(liked, 1):
            act("click", shopper, time + place * step, ((item, 1),))
        if shown and rng.random() < 0.2:
            if shopper % 3 == 0 and shopper not in signed_in:
                signed_in.add(shopper)
                act("identify", shopper, time + 5 * step)
            lines = tuple((item, rng.randint(1, 3)) for item in liked[:2])
            act("order", shopper, time + 6 * step, lines, f"o{visit}")
            if rng.random() < 0.2:
                act("refund", shopper, time + 7 * step, lines[: rng.randrange(2)], f"o{visit}")
    return actions


def plain(action):
    record = {"user": action.user or action.device, "time": action.time, "type": action.kind}
    lines = [{"item": f"sku{item}", "category": f"c{item % 8}"} for item, _ in action.lines]
    if action.kind == "identify":
        return record | {"previous": action.device}
    if action.kind == "click":
        return record | lines[0] | {"id": action.id}
    for line, (item, quantity) in zip(lines, action.lines, strict=True):
        line |= {"quantity": quantity, "amount": quantity * price(item)} if action.order else {}
    return record | {"id": action.order or action.id, "items": lines}


def segment(action):
    """The common fields, and the e-commerce spec's products."""
    stamp = _utc(action).isoformat("T", "milliseconds") + "Z"
    record = {
        "anonymousId": action.device,
        "userId": action.user,
        "messageId": action.id,
        "context": {
            "ip": "192.0.2.7",
            "library": {"name": "analytics.js", "version": "next-1.70.0"},
            "locale": "en-GB",
            "page": {"path": "/deals", "referrer": "", "search": "", "title": "Deals", "url": PAGE},
            "userAgent": AGENT,
        },
        "integrations": {},
        **dict.fromkeys(("originalTimestamp", "sentAt", "receivedAt", "timestamp"), stamp),
    }
    if action.kind == "identify":
        return record | {"type": "identify", "traits": {"plan": "member"}}
    products = [
        {
            "product_id": f"sku{item}",
            "sku": f"S-{item}",
            "name": f"Thing {item}",
            "category": f"c{item % 8}",
            "price": price(item),
            "url": f"{PAGE}/{item}",
            **({"position": place} if action.kind == "impression" else {"quantity": quantity}),
        }
        for place, (item, quantity) in enumerate(action.lines, 1)
    ]
    event, properties = {
        "impression": ("Product List Viewed", {"list_id": "deals", "products": products}),
        "click": ("Product Clicked", products and products[0]),
        "order": ("Order Completed", {"order_id": action.order, "currency": "EUR", "products": products}),
        "refund": (
            "Order Refunded",
            {"order_id": action.order} | ({"products": products} if products else {}),
        ),
    }[action.kind]
    return record | {"type": "track", "event": event, "properties": properties}


def ga4(action):
    """A row of the BigQuery export as JSON, in which integers are text and nulls are left out."""
    names = {"impression": "view_item_list", "click": "select_item", "order": "purchase", "identify": "login"}
    unset = ("item_brand", "item_variant", "item_category2", "item_category3", "coupon", "affiliation")
    items = [
        {
            "item_id": f"sku{item}",
            "item_name": f"Thing {item}",
            "item_category": f"c{item % 8}",
            **dict.fromkeys((*unset, "location_id", "item_list_name", "promotion_id"), "(not set)"),
            "price": price(item),
            "quantity": str(quantity),
            **({"item_revenue": price(item) * quantity} if action.kind == "order" else {}),
            "item_list_index": str(place) if action.kind == "impression" else "(not set)",
            "item_params": [],
        }
        for place, (item, quantity) in enumerate(action.lines, 1)
    ]
    parameters = {"page_location": PAGE, "page_title": "Deals", "session_engaged": "1"}
    numbers = {"ga_session_id": "1772323200", "ga_session_number": "3", "engagement_time_msec": "1200"}
    return {
        "event_date": f"{_utc(action):%Y%m%d}",
        "event_timestamp": str(round(action.time * 1e6)),
        "event_name": names.get(action.kind, action.kind),
        "event_params": [
            *({"key": key, "value": {"string_value": value}} for key, value in parameters.items()),
            *({"key": key, "value": {"int_value": value}} for key, value in numbers.items()),
        ],
        **({"user_id": action.user} if action.user else {}),
        "user_pseudo_id": action.device,
        "user_properties": [],
        "device": {"category": "desktop", "operating_system": "Linux", "web_info": {"browser": "Chrome"}},
        "geo": {"continent": "Europe", "country": "Germany", "region": "Berlin", "city": "Berlin"},
        "traffic_source": {"name": "(direct)", "medium": "(none)", "source": "(direct)"},
        "stream_id": "1234567890",
        "platform": "WEB",
        "ecommerce": {"transaction_id": action.order or "(not set)", "unique_items": str(len(items))},
        "items": items,
    }


def snowplow(action):
    """An enriched event: 131 cells, with the action and its entities as self-describing JSON."""
    names = {"impression": "list_view", "click": "list_click", "order": "transaction", "refund": "refund"}
    total = sum(price(item) * quantity for item, quantity in action.lines)
    entities = [("iglu:com.snowplowanalytics.snowplow/web_page", {"id": action.id[::-1]})]
    for place, (item, quantity) in enumerate(action.lines, 1):
        product = {"id": f"sku{item}", "name": f"Thing {item}", "category": f"c{item % 8}"}
        product |= {"price": price(item), "currency": "EUR"}
        product |= {"position": place} if action.kind == "impression" else {"quantity": quantity}
        entities.append((f"{ECOMMERCE}/product", product))
    if action.order:
        sale = {"transaction_id": action.order, "currency": "EUR"}
        sale |= {"revenue": total} if action.kind == "order" else {"refund_amount": total}
        entities.append((f"{ECOMMERCE}/{names[action.kind]}", sale))
    stamp = _utc(action).isoformat(" ", "milliseconds")
    cells = {
        "app_id": "shop",
        "platform": "web",
        **{f"{name}_tstamp": stamp for name in ("etl", "collector", "dvce_created", "dvce_sent", "derived")},
        "event": "page_view",
        "event_name": "page_view",
        "event_id": action.id,
        "v_tracker": "js-4.6.0",
        "user_id": action.user or "",
        "user_ipaddress": "192.0.2.7",
        "domain_userid": action.device,
        "network_userid": action.id.upper(),
        "page_url": PAGE,
        "page_title": 'Deals, "today only',
        "useragent": AGENT,
        "contexts": _described("contexts", [_entity(*each) for each in entities]),
    }
    if action.kind in names:
        described = _entity(f"{ECOMMERCE}/snowplow_ecommerce_action", {"type": names[action.kind]})
        cells |= {"event": "unstruct", "event_name": "snowplow_ecommerce_action"}
        cells["unstruct_event"] = _described("unstruct_event", described)
    return "\t".join(cells.get(name, "") for name in _SNOWPLOW_CELLS)


WRITERS = {"plain": plain, "segment": segment, "ga4": ga4, "snowplow": snowplow}
_SNOWPLOW_CELLS = TRACKERS["snowplow"].header.split()


def encoded(records):
    return [(each if isinstance(each, str) else _compact(each)).encode() for each in records]


def written(format_name, actions):
    return encoded(map(WRITERS[format_name], actions))


def save(path, records):
    path.write_bytes(b"\n".join(records) + b"\n")
    return path


def _utc(action):
    return datetime.fromtimestamp(action.time, UTC).replace(tzinfo=None)


def _entity(schema, data):
    return {"schema": f"{schema}/jsonschema/1-0-0", "data": data}


def _described(name, data):
    return _compact(_entity(f"iglu:com.snowplowanalytics.snowplow/{name}", data))


def _compact(value):
    return json.dumps(value, separators=(",", ":"))
