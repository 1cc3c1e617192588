"""Draws an article as SVG, from its product's shapes and its own colour."""

import string

from .products import Article

_MATERIALS = {"ink": "#2f3542", "steel": "#b4bdc7", "white": "#ffffff", "wood": "#d9a566", "leaf": "#4f9463"}


def picture(article: Article) -> str:
    colour = article.colour
    paints = _MATERIALS | {"main": colour, "dark": _mixed(colour, 0, 0.25), "light": _mixed(colour, 255, 0.5)}
    shapes = "".join(_shape(each, paints) for each in article.product.shapes)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 200 200" width="400" height="400">'
        f'<rect width="200" height="200" fill="{_mixed(colour, 255, 0.86)}"/>'
        f'<ellipse cx="100" cy="166" rx="62" ry="6" fill="{_mixed(colour, 255, 0.7)}"/>'
        f'<g stroke-linecap="round" stroke-linejoin="round">{shapes}</g></svg>'
    )


def _shape(text: str, paints: dict[str, str]) -> str:
    brush, _, outline = text.partition(" ")
    name = brush.rstrip(string.digits)
    paint, width = paints[name], brush.removeprefix(name)
    style = f'fill="none" stroke="{paint}" stroke-width="{width}"' if width else f'fill="{paint}"'
    match outline.split():
        case ["O", x, y, radius]:
            return f'<circle cx="{x}" cy="{y}" r="{radius}" {style}/>'
        case ["R", x, y, across, down, corner]:
            return f'<rect x="{x}" y="{y}" width="{across}" height="{down}" rx="{corner}" {style}/>'
    return f'<path d="{outline}" {style}/>'


def _mixed(colour: str, grey: int, share: float) -> str:
    return "#" + bytes(round(each + share * (grey - each)) for each in bytes.fromhex(colour[1:])).hex()
