"""A simulated shop for the console, which needs no broker and no data."""

from .shop import SimulatedShop, running

__all__ = ["SimulatedShop", "running"]
