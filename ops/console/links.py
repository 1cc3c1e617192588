"""Which of a catalogue's addresses a page may use."""

import re

_WEB = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)
_OWN_PICTURE = re.compile(r"/pictures/\w[\w.-]*")


def web_link(address: str | None) -> str | None:
    """A path such as Shopify's /products/mug is on the shop's own site, whose address is not known."""
    address = (address or "").strip().replace(" ", "%20")
    return address if _WEB.fullmatch(address) else None


def picture(address: str | None) -> str | None:
    return address if address and _OWN_PICTURE.fullmatch(address) else web_link(address)
