"""A Vowpal Wabbit contextual bandit: `--cb_adf`, with a showing as the action and softmax exploration.

Vowpal Wabbit does all the learning, from a file in each period. Asking it for millions of predictions would
take minutes, so they are summed here from its weights, and a sample is checked against its own.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.special import expit, logit
from vowpalwabbit import Workspace

from benchmarks.loop.peers.counts import Counts, block, by_category
from benchmarks.loop.peers.log import Period
from benchmarks.loop.peers.peer import Peer
from benchmarks.loop.world import ShelfSettings

BITS = 20
# The numeric features take the indices from 1. Each starts from this weight on the cost, so that the first
# windows after a backfill are sound, and the first few showings do not have to teach that rates matter.
START = {
    "constant": 0.0,
    "item's rate": -1.0,
    "user's lift on the category": -0.5,
    "pair's clicks": -0.5,
    "pair's site-wide clicks": -0.5,
    "pair's recent showings": 0.0,
}
NUMBERS = len(START)
RECENT = 3.0  # periods: the half-life of recent showings
STRENGTH = 2.0  # clicks that smooth an item's rate and a user's lift on a category


class Crosses:
    """Gives each crossed feature an index of its own when it is first shown, so that none collide."""

    def __init__(self) -> None:
        self._tables: dict[str, sparse.csr_array] = {}
        self._used = 1 + NUMBERS  # index 0 stands for a feature never shown

    def assign(self, name: str, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        table = self._table(name, rows, columns)
        new = table[rows, columns] == 0
        cells = np.divmod(np.unique(rows[new] * table.shape[1] + columns[new]), table.shape[1])
        indices = np.arange(self._used, self._used + len(cells[0]))
        self._used += len(indices)
        if self._used > 2**BITS:
            raise ValueError(f"there are {self._used:,} features: raise BITS")
        self._tables[name] = table + sparse.csr_array((indices, cells), table.shape)
        return self._tables[name][rows, columns]

    def look_up(self, name: str, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Rows × columns indices."""
        return self._table(name, rows, columns)[rows][:, columns].toarray()

    def _table(self, name: str, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        table = self._tables.setdefault(name, sparse.csr_array((1, 1), dtype=np.int64))
        table.resize(tuple(np.maximum(table.shape, (rows.max() + 1, columns.max() + 1))))
        return table


class Vowpal(Peer):
    """`softmax` is the exploration's temperature, on the logarithm of the chance."""

    GRID: ClassVar = {"learning_rate": (0.15, 0.5, 0.05), "softmax": (0, 0.1)}

    def __init__(self, shelf: ShelfSettings, seed: int, *, learning_rate: float, softmax: float) -> None:
        super().__init__(shelf, seed)
        self._softmax, self._recent, self._crosses = softmax, Counts(RECENT), Crosses()
        self._options = (
            f"--cb_adf --cb_type mtr --loss_function logistic --learning_rate {learning_rate} "
            f"--bit_precision {BITS} --noconstant --quiet"
        )
        self._weights = np.zeros(2**BITS, np.float32)
        self._weights[1 : NUMBERS + 1] = list(START.values())
        with TemporaryDirectory(prefix="combk-") as folder, Workspace(self._options) as learner:
            for at, weight in enumerate(START.values(), 1):
                learner.set_weight(at, 0, weight)
            learner.save(Path(folder, "model"))
            self._model = Path(folder, "model").read_bytes()

    def resize(self) -> None:
        super().resize()
        self._recent.resize(self.log.shape)

    def observe(self, period: Period) -> None:
        if len(period.users):
            self.fit()  # the features as they stood before these showings
            self._train(period)
        super().observe(period)
        self._recent.add(period, self.positions.weights)

    def fit(self) -> None:
        counts, categories = self.counts, self.log.categories
        self._rates = counts.item_rates(STRENGTH).clip(1e-4, 0.9)
        due = by_category(counts.seen.multiply(self._rates).tocsr(), categories)
        due += np.outer(counts.site.sum(axis=1), np.bincount(categories, counts.site_shares()))
        clicks = by_category(counts.clicks + counts.site, categories)
        self._lifts = np.log((STRENGTH + clicks) / (STRENGTH + due)).astype(np.float32)
        self._favourites = np.where(clicks.any(axis=1), 1 + self._lifts.argmax(axis=1), 0)

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._chances(users, items) * self._noise(len(items))

    def window_scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self._chances(users, items) * self._noise((len(users), len(items)))

    def _noise(self, shape: int | tuple[int, int]) -> np.ndarray | float:
        """Ranking under Gumbel noise draws from the softmax without replacement."""
        return np.exp(self._softmax * self.rng.gumbel(size=shape)) if self._softmax else 1.0

    def _chances(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        costs = np.zeros((len(users), len(items)), np.float32)
        for at, values in enumerate(self._numbers(users, items), 1):
            costs += self._weights[at] * values
        for name, (rows, columns) in self._crossed(users, items).items():
            (rows, row), (columns, column) = (
                np.unique(each, return_inverse=True) for each in (rows, columns)
            )
            costs += self._weights[self._crosses.look_up(name, rows, columns)][row][:, column]
        return expit(-costs)

    def _numbers(self, users: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
        """In the order of START. Each broadcasts to users × items."""
        counts = self.counts
        return [
            np.ones(1, np.float32),
            logit(self._rates[items]).astype(np.float32),
            self._lifts[users][:, self.log.categories[items]],
            *(
                np.log1p(block(each, users, items))
                for each in (counts.clicks, counts.site, self._recent.seen)
            ),
        ]

    def _crossed(self, users: np.ndarray, items: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        categories = self.log.categories[items]
        return {
            "item": (0 * users, items),
            "user": (users, 0 * items),
            "category": (0 * users, categories),
            "user × item": (users, items),
            "user × category": (users, categories),
            "favourite category × item": (self._favourites[users], items),
        }

    def _train(self, period: Period) -> None:
        (users, row), (items, column) = (
            np.unique(each, return_inverse=True) for each in (period.users, period.items)
        )
        shape = len(users), len(items)
        numbers = [np.broadcast_to(each, shape)[row, column] for each in self._numbers(users, items)]
        numbers = np.column_stack(numbers).astype(np.float64).round(3)
        crossed = self._crossed(period.users, period.items) | {"place": (0 * row, period.positions)}
        indices = np.column_stack([self._crosses.assign(name, *cells) for name, cells in crossed.items()])
        # A feature that is named by a number keeps that number as its index.
        features = "|" + "".join(f" {at}:%.3f" for at in range(1, NUMBERS + 1)) + " %d" * len(crossed)
        # A click costs −1. Each showing has the probability 1: weighting by the true ones only adds variance.
        lines = np.column_stack((np.where(period.clicked, -1, 1), numbers, indices))
        with TemporaryDirectory(prefix="combk-") as folder:
            data, model = Path(folder, "data"), Path(folder, "model")
            data.write_text(f"0:%d:1 {features}\n\n" * len(lines) % tuple(lines.ravel().tolist()))
            model.write_bytes(self._model)
            files = ["-d", str(data), "-f", str(model), "-i", str(model)]
            with Workspace(self._options, arg_list=files) as learner:
                changed = np.union1d(indices, np.arange(1, NUMBERS + 1))
                self._weights[changed] = list(map(learner.get_weight, changed.tolist()))
                [predicted] = learner.predict([features % tuple(lines[0, 1:])])
            self._model = model.read_bytes()
        summed = self._weights[1 : NUMBERS + 1] @ numbers[0] + self._weights[indices[0]].sum()
        if abs(summed - predicted) > 1e-3:
            raise RuntimeError(f"Vowpal Wabbit predicts {predicted}, but its weights add up to {summed}")
