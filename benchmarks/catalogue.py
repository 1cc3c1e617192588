"""CPU time and memory to read a large generated catalogue, in each of three layouts."""

import csv
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.results import save, show
from combk.ops.files.catalogue.reader import read_catalogue
from combk.ops.files.reading import ReadOptions, SideFiles

ITEMS = 500_000
KNOWN = range(400_000, 520_000)  # some that the file lacks, so that damaged ids are looked for
SHOPIFY = (
    "Handle,Title,Body (HTML),Vendor,Type,Status,Option1 Name,Image Src,"
    "Option1 Value,Variant SKU,Variant Inventory Qty,Variant Price"
)


def price(item: int) -> str:
    return f"{1 + item % 49_999 / 100:.2f}"


def plain() -> Iterator[list[object]]:
    yield ["item", "name", "category", "price", "stock", "start", "end", "brand"]
    for n in range(ITEMS):
        dates = f"2026-03-{n % 28 + 1:02}", "2026-04-30"
        yield [f"sku{n}", f"Thing {n}", f"c{n % 200}", price(n), n % 50, *dates, f"b{n % 900}"]


def shopify() -> Iterator[list[object]]:
    """Four variants for each product, whose description has two lines."""
    yield [*SHOPIFY.split(",")]
    for n in range(ITEMS):
        about = [f"Thing {n}", "Soft,\n" + "x" * 500, f"b{n % 900}", f"c{n % 200}", "active", "Size"]
        product = [""] * 7 if n % 4 else [*about, f"https://cdn.example/{n}.jpg"]
        yield [f"thing-{n // 4}", *product, "SMLX"[n % 4], f"sku{n}", n % 50, price(n)]


def feed() -> Iterator[str]:
    yield '<rss xmlns:g="http://base.google.com/ns/1.0"><channel>\n'
    for n in range(ITEMS):
        yield (
            f"<item><g:id>sku{n}</g:id><title>Thing {n}</title><description>{'x' * 200}</description>"
            f"<link>https://shop.example/{n}</link><g:price>{price(n)} USD</g:price>"
            f"<g:availability>in_stock</g:availability><g:product_type>c{n % 200}</g:product_type></item>\n"
        )
    yield "</channel></rss>"


def measure(path: Path) -> dict[str, float]:
    known, start = {f"sku{n}" for n in KNOWN}, time.process_time()
    items = read_catalogue(SideFiles(str(path)), ReadOptions(), known=known).items(0)
    return {
        "items": len(items),
        "file MB": round(path.stat().st_size / 1e6),
        "CPU s": round(time.process_time() - start, 1),
        "peak MB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),
    }


def main() -> None:
    rows = []
    for layout in (plain, shopify, feed):
        with TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as fresh:
            path = Path(scratch, "catalogue")
            with path.open("w", newline="") as file:
                (file.writelines if layout is feed else csv.writer(file).writerows)(layout())
            rows.append({"layout": layout.__name__} | fresh.submit(measure, path).result())
    show("Reading a catalogue", rows)
    save("catalogue", {"layouts": rows})


if __name__ == "__main__":
    main()
