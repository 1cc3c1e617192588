"""A catalogue for the items of `shops.tastes`, and what some of its users have bought."""

from combk.streams.records.catalogue import Item

CATALOGUE = {
    f"k{kind}-{rank}": Item(
        f"k{kind}-{rank}",
        name=f"{noun} number {rank}",
        category=category,
        price=5.0 + rank,
        cost=1.0 + rank % 4,
        features={
            "brand": f"Brand {(kind + rank) % 5}",
            "colour": ("red", "green", "blue")[rank % 3],
            "deal": "true" if rank % 2 else "false",
        },
    )
    for kind, (category, noun) in enumerate(
        (("Toys", "Kite"), ("Books", "Atlas"), ("Garden", "Rake"), ("Home", "Lamp"))
    )
    for rank in range(15)
}
BOUGHT = {f"u{n}": f"k{n % 4}-{n % 3}" for n in range(0, 300, 7)}
