"""Tastes from Online Retail (Daqing Chen, UCI data set 352, CC BY 4.0)."""

from functools import cache

import duckdb
import numpy as np
from scipy import sparse

from benchmarks.results import DATA
from combk.ops.simulator.matrix import TasteMatrix

FOLDER = DATA / "online-retail"
MIN_ITEMS = 5  # that a customer bought among the items kept: fewer hardly make a taste


@cache
def retail_matrix(users: int, items: int) -> TasteMatrix:
    """Invoices by customer and product: the products with most customers, and a fixed draw of customers."""
    customers, products, counts = _invoices()
    columns = np.sort(np.argsort(-(counts > 0).sum(axis=0), kind="stable")[:items])
    counts = counts[:, columns]
    enough = np.flatnonzero((counts > 0).sum(axis=1) >= MIN_ITEMS)
    rows = np.sort(np.random.default_rng(0).choice(enough, users, replace=False))
    return TasteMatrix(counts[rows], customers[rows], products[columns])


@cache
def _invoices() -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    if not FOLDER.is_dir():
        raise ValueError(f"{FOLDER} is missing: set COMBK_DATA to the folder that holds online-retail")
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        lines = database.execute(
            "SELECT DISTINCT CustomerID, StockCode, InvoiceNo FROM read_csv(?, all_varchar = true) "
            # Codes that start with a letter are postage, fees and the like.
            "WHERE CustomerID IS NOT NULL AND Quantity::INT > 0 AND regexp_matches(StockCode, '^[0-9]')",
            [str(FOLDER / "*.csv.gz")],
        ).fetchnumpy()
    customers, rows = np.unique(lines["CustomerID"].astype(str), return_inverse=True)
    products, columns = np.unique(lines["StockCode"].astype(str), return_inverse=True)
    return customers, products, sparse.coo_array((np.ones(len(rows)), (rows, columns))).tocsr()
