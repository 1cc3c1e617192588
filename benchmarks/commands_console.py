"""Times the console's pages over HTTP, and the commands that read the catalogue, with 500,000 items."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ITEMS, VISITED = 500_000, 50_000
USERS, PERIODS = 20_000, 12


def write_catalogue(path: Path) -> None:
    """The simulator's ids, and many more that no event names."""
    rng, numbers = np.random.default_rng(0), np.arange(ITEMS)
    nouns = np.array(
        ["mug", "lamp", "kite", "kettle", "boots", "camera", "planter", "candle", "robot", "vase"]
    )
    brands = [f"Brand {each}" for each in rng.integers(2000, size=ITEMS)]
    columns = {
        "item": [f"sku{each}" for each in numbers],
        "name": list(map("{} {} {}".format, brands, rng.choice(nouns, ITEMS), numbers)),
        "category": [f"Aisle {each % 20} > Bay {each}" for each in rng.integers(200, size=ITEMS)],
        "price": np.ceil(rng.lognormal(3, 0.8, ITEMS)) - 0.01,
        "stock": rng.integers(200, size=ITEMS),
        "brand": brands,
        "colour": rng.choice(["red", "green", "blue", "black", "white"], ITEMS),
        "image": [f"https://images.example/{each}.jpg" for each in numbers],
    }
    pq.write_table(pa.table(columns), path)
