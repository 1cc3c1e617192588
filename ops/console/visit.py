"""One request: who makes it, what they sent, and the shop as it stands under their draft."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import jinja2
from aiohttp import web

from ...streams.admin.drafts import Change, Path, Replay, RulesDraft, Tree, drafted, tree_of
from ...streams.admin.memo import Memo
from ...streams.admin.office import BackOffice
from ...streams.records.rules import MAX_SHELVES, ShopRules
from ...streams.records.shelves import DEFAULT_SHELF
from ...streams.selection.shop import Shelf, Shop
from .access import Sessions, User
from .forms import Form, Refusal
from .health import Health, health
from .records import Records
from .rule_words import item_of
from .uploads import Uploads
from .wording import Words


@dataclass(frozen=True)
class Console:
    """What all requests share."""

    office: BackOffice
    templates: jinja2.Environment
    sessions: Sessions
    drafts: Records[RulesDraft]
    uploads: Uploads
    memo: Memo = field(default_factory=lambda: Memo(MAX_SHELVES))
    notes: dict[str, str] = field(default_factory=dict)  # by user: what their next page tells them

    def render(self, template: str, status: int = 200, /, **context: Any) -> web.Response:
        text = self.templates.get_template(f"{template}.html").render(context)
        return web.Response(
            body=text.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
        )


def moved(request: web.Request, location: str) -> web.Response:
    """The script posts forms itself, so that a refusal leaves all that was typed in place."""
    if wants_json(request):
        return web.json_response({"location": location})
    return web.Response(status=303, headers={"Location": location})


def wants_json(request: web.Request) -> bool:
    return request.headers.get("Accept") == "application/json"


def own_page(address: str) -> str | None:
    """The address, if it is a path on the console."""
    is_path = address.startswith("/") and address[1:2] not in ("/", "\\")
    return address if is_path and address.isascii() and address.isprintable() else None


class Visit:
    def __init__(self, console: Console, request: web.Request, user: User, form: Form | None = None) -> None:
        self.console, self.office, self.request, self.user = console, console.office, request, user
        self.query, self.form = Form(request.query.items()), form or Form(())

    @cached_property
    def shop(self) -> Shop:
        return self.office.shop()

    @property
    def live_rules(self) -> ShopRules:
        return self.shop.merchandising.rules

    @cached_property
    def live_tree(self) -> Tree:
        return tree_of(self.live_rules)

    @cached_property
    def draft(self) -> RulesDraft:
        return (self.user.may_edit and self.console.drafts.get(self.user.name)) or RulesDraft()

    @cached_property
    def replay(self) -> Replay:
        return self.draft.over(self.live_rules)

    @cached_property
    def drafted_items(self) -> dict[str | None, Change]:
        """The latest change to each item."""
        return {item_of(each.rule, each.after or each.before): each for each in self.draft.changes}

    @cached_property
    def rules(self) -> ShopRules:
        """With the draft, unless others' changes have left that invalid. The draft's page then says why."""
        try:
            return self.replay.rules if self.draft.changes else self.live_rules
        except ValueError:
            return self.live_rules

    @cached_property
    def clash(self) -> ValueError | None:
        """Why the draft cannot be published, whatever the catalogue holds."""
        try:
            drafted(self.shop, self.draft)
        except ValueError as error:
            return error
        return None

    @cached_property
    def shelves(self) -> list[str]:
        return list(dict.fromkeys([*self.live_rules.names, *self.rules.names]))

    @cached_property
    def shelf_name(self) -> str:
        if (name := self.query.exact("shelf") or DEFAULT_SHELF) not in self.shelves:
            raise Refusal(f"There is no shelf called “{name:.80}”. Someone may have removed it.", status=404)
        return name

    @property
    def shelf_scope(self) -> Path:
        return () if self.shelf_name == DEFAULT_SHELF else ("shelves", self.shelf_name)

    @property
    def is_live(self) -> bool:
        """False for a shelf that only the draft has."""
        return self.shelf_name in self.live_rules.names

    @cached_property
    def shelf(self) -> Shelf:
        rules = self.live_rules if self.is_live else self.rules
        return replace(self.shop, merchandising=replace(self.shop.merchandising, rules=rules)).shelf(
            self.shelf_name
        )

    @property
    def live_shelf(self) -> str:
        """The shelf to ask the back office about, which knows nothing of drafts."""
        return self.shelf_name if self.is_live else DEFAULT_SHELF

    @cached_property
    def words(self) -> Words:
        return Words(self.shop, self.rules.zone, self.office.currency())

    @cached_property
    def problem(self) -> str | None:
        return self.office.admin.problem()

    @cached_property
    def health(self) -> Health:
        return health(self.shop, self.shelf_name, self.problem, self.words)

    def url(self, path: str, /, **parameters: object) -> str:
        """An address on the same shelf."""
        given = {"shelf": self.shelf_name} | parameters
        given["shelf"] = None if given["shelf"] == DEFAULT_SHELF else given["shelf"]
        query = urlencode({name: value for name, value in given.items() if value not in (None, "")})
        return f"{path}?{query}" if query else path

    def here(self, /, **parameters: object) -> str:
        """This page, with some parameters changed."""
        return self.url(self.request.path, **(dict(self.request.query) | parameters))

    def page(self, template: str, /, **context: Any) -> web.Response:
        return self.fragment(template, note=self.console.notes.pop(self.user.name, None), **context)

    def fragment(self, template: str, /, **context: Any) -> web.Response:
        return self.console.render(
            template, **({"visit": self, "words": self.words, "url": self.url} | context)
        )

    def done(self, note: str, location: str | None = None) -> web.Response:
        """Go to `location`, or else back to the page that the form was on."""
        self.console.notes[self.user.name] = note
        return moved(self.request, location or own_page(self.form.exact("back")) or self.url("/"))

    def edit(self, values: Mapping[Path, Any], note: str = "", location: str | None = None) -> web.Response:
        """Put values in the draft, unless that would make it clash."""
        draft = self.draft.setting(values, self.live_rules)
        if draft == self.draft:
            return self.done("That is already so: nothing changed.", location)
        try:
            drafted(self.shop, draft)
        except ValueError as error:
            if str(error) != str(self.clash):  # one that others have caused may take several edits to mend
                raise
        self.keep(draft)
        usual = "Saved in your draft." if draft.changes else "Your draft is empty again."
        return self.done(f"{usual} {note}".strip(), location)

    def keep(self, draft: RulesDraft) -> None:
        self.console.drafts.put(self.user.name, draft)
