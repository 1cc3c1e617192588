"""How a shelf's items go live: by themselves, on approval or not at all. And going back to earlier ones."""

from aiohttp import web

from ....streams.admin.status import ShelfStatus, difference
from ....streams.records.catalogue_changes import counted
from ....streams.records.control import Mode
from ..routing import Routes
from ..visit import Visit

routes = Routes()

_VERSIONS = 8
_NOTES: dict[Mode, str] = {
    "auto": "The shelf now updates by itself.",
    "approval": "The shelf now changes only when you approve a proposal.",
    "frozen": "The shelf is frozen.",
}


@routes.page("/publishing")
def publishing(visit: Visit) -> web.Response:
    if not visit.is_live:
        return visit.page("shelf_drafted")
    name, live = visit.shelf_name, visit.shelf.items
    past = visit.office.admin.kset_history(name).past
    others = [version for version in sorted(past, reverse=True) if set(past[version]) != set(live)]
    earlier = {version: difference(live, past[version]) for version in others[:_VERSIONS]}
    return visit.page("publishing", view=visit.office.shelf(name), earlier=earlier)


@routes.action("/publishing/mode")
def mode(visit: Visit) -> web.Response:
    chosen = visit.form.choice("mode", _NOTES)
    visit.office.set_mode(visit.shelf_name, chosen, visit.user.name)
    return visit.done(_NOTES[chosen])


@routes.action("/publishing/approve")
def approve(visit: Visit) -> web.Response:
    form, moment = visit.form, visit.form.moment("at", visit.words.zone)
    at, proposal = moment.timestamp() if moment else None, form.text("proposal", "There is no proposal yet.")
    visit.office.approve(visit.shelf_name, proposal, at, visit.user.name, replace=bool(form.text("replace")))
    return visit.done(
        f"Approved, to go live on {visit.words.time(at)}." if at else "Approved. It goes live now."
    )


@routes.action("/publishing/roll-back")
def roll_back(visit: Visit) -> web.Response:
    name, shelf = visit.shelf_name, visit.shelf
    version, items = ShelfStatus(shelf, visit.office.admin.kset_history(name)).earlier(
        visit.form.count("version", 0, 2**53)
    )
    visit.office.roll_back(name, version, visit.user.name)
    note = f"Rolled back to version {version:,}."
    if shelf.control.mode == "auto":
        note += " The shelf is now frozen, so that it stays that way."
    if barred := shelf.standing().eligibility.reasons(items):
        reasons = " or ".join(dict.fromkeys(map(visit.words.clause, barred.values())))
        note += f" It lacks {counted(len(barred), 'item')} that cannot be shown, being {reasons}."
    return visit.done(note)
