"""The API's replies, and its OpenAPI description, whose schemas come from them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ...records.events import MAX_ID_LENGTH
from ...records.kset import KSet


class Window(msgspec.Struct, gc=False):
    user: str
    items: Annotated[list[str], Meta(description="W item ids, best first.")]
    version: Annotated[int, Meta(description="Of the K-set.")]
    known: Annotated[bool, Meta(description="Whether the user has a history.")]
    arm: Annotated[Literal["combk", "trending"], Meta(description="Held-out users get the trending window.")]
    shelf: Annotated[str, Meta(description="The shelf's name.")]
    request: Annotated[
        str | None, Meta(description="Send it back with this window's clicks. Null in a preview.")
    ] = None


class Refusal(msgspec.Struct):
    error: str


_REFUSALS = {
    "400": "A parameter is missing, bad or unknown.",
    "401": "The token is missing or wrong.",
    "403": "There is no token, and the request is not addressed to loopback.",
    "503": "There is no K-set yet.",
}


def description() -> dict[str, Any]:
    (kset, window, refusal), schemas = msgspec.json.schema_components(
        [KSet, Window, Refusal], ref_template="#/components/schemas/{name}"
    )

    def operation(name: str, summary: str, reply: object, *parameters: object) -> dict[str, Any]:
        replies = {"200": (summary, reply)} | {status: (why, refusal) for status, why in _REFUSALS.items()}
        responses = {
            status: {"description": text, "content": {"application/json": {"schema": schema}}}
            for status, (text, schema) in replies.items()
        }
        return {
            "get": {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}
        }

    user_id = {"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}
    user = {"name": "user", "in": "query", "required": True, "schema": user_id}
    preview = {
        "name": "preview",
        "in": "query",
        "description": "No shopper will see this window, so do not record it.",
        "schema": {"type": "boolean", "default": False},
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "combk",
            "version": "1",
            "description": "The items on promotion, and which of them each shopper should see. "
            "The token is needed unless the service is on loopback and has none.",
        },
        "security": [{"token": []}, {}],
        "paths": {
            "/v1/kset": operation("kset", "The current K-set, less any item that is now ineligible.", kset),
            "/v1/window": operation(
                "window", "A user's window. An unknown user gets the default.", window, user, preview
            ),
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas,
        },
    }
