"""Results and experiments, counted again from the raw records in plain Python. It uses none of the fold.

It takes records whose shelf clicks name their `request`, whose other clicks name another `source`, whose
orders all follow a click, and whose refunds name their order and take back all of it.
"""

from collections import Counter, defaultdict
from datetime import datetime


def recount(records, rules, attribution):
    """Return figures by (day, shelf, campaigns, item), and each entered user's by (experiment, user)."""
    records = sorted(records, key=lambda each: each["time"])
    links = {each["previous"]: each["user"] for each in records if each["type"] == "identify"}
    refunded = {each["id"] for each in records if each["type"] == "refund"}
    windows = {each["request"]: each for each in records if each["type"] == "impression"}
    rows, users, last_clicks, seen = defaultdict(Counter), {}, {}, set()

    def row(window, item):
        day = datetime.fromtimestamp(window["time"], rules.zone).date().isoformat()
        campaigns = sorted(each.name for each in rules.running(window["shelf"], window["time"]))
        return rows[day, window["shelf"], "; ".join(campaigns), item]

    for window in windows.values():
        for item in window["items"]:
            row(window, item)["showings"] += 1
    for each in records:
        user = links.get(each["user"], each["user"])
        if each["type"] == "enrol":
            users.setdefault((each["experiment"], user), Counter(arm=each["arm"], entered=each["time"]))
    for each in records:
        user, kind, time = links.get(each["user"], each["user"]), each["type"], each["time"]
        if kind not in ("click", "order") or (name := (user, kind, each["id"], each["item"])) in seen:
            continue
        seen.add(name)
        if kind == "click":
            gained, window = {"clicks": 1}, windows.get(each.get("request"))
            if window:
                last_clicks[user, each["item"]] = time, window
        else:
            gained = {} if each["id"] in refunded else {"orders": 1, "revenue": each["amount"]}
            clicked_at, window = last_clicks.get((user, each["item"]), (0, None))
            window = window if time - clicked_at <= attribution else None
        if window:
            row(window, each["item"]).update(gained)
        for experiment in rules.experiments:
            if (own := users.get((experiment.name, user))) and own["entered"] <= time < experiment.span[1]:
                own.update(gained)
                if window and window["shelf"] in (experiment.shelf, *experiment.arms):
                    own.update({f"shelf_{name}": value for name, value in gained.items()})
    return rows, users


def differences(columns, report, rows, users):
    """Name each figure of `combk results`, in its file's columns or a report, that the recount lacks."""
    keys = zip(*(columns[name] for name in ("day", "shelf", "campaigns", "item")), strict=True)
    found = {
        (key, name): columns[name][at]
        for at, key in enumerate(keys)
        for name in ("showings", "clicks", "orders", "revenue")
    }
    wanted = Counter({(key, name): value for key, row in rows.items() for name, value in row.items()})
    for arm in report["arms"]:
        found[arm["name"], "users"] = arm["users"]
        found |= {(arm["name"], name): figure["total"] for name, figure in arm["figures"].items()}
    for (experiment, _), own in users.items():
        if experiment == report["name"]:
            wanted[own["arm"], "users"] += 1
            wanted.update({(own["arm"], name): own[name] for name in own.keys() - {"arm", "entered"}})
    return [
        (key, found.get(key, 0), wanted[key])
        for key in found.keys() | wanted.keys()
        if abs(found.get(key, 0) - wanted[key])
        > 0.006 + 1e-7 * abs(wanted[key])  # cents, in single precision
    ]
