"""What a user's clicks above those due say about other items, by a low-rank covariance."""

import numpy as np
from scipy import sparse

RANK = 16
SPARE, ITERATIONS = 8, 5  # of the subspace iteration
SMOOTHING = 3.0  # clicks added to what is due, for a user and for an item


class LikeItems:
    """The residuals are `clicks` − `due` − the outer product of `spread`, which would be dense."""

    def __init__(
        self,
        clicks: sparse.csr_array,
        due: sparse.csr_array,
        spread: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        by_user, by_item = spread
        rows = (SMOOTHING + due.sum(axis=1) + by_user * by_item.sum()) ** -0.5
        columns = (SMOOTHING + due.sum(axis=0) + by_item * by_user.sum()) ** -0.5
        self._cells = (clicks - due).multiply(rows[:, None]).multiply(columns).tocsr()
        left, right = by_user * rows, by_item * columns
        variances = (
            self._cells.power(2).sum(axis=0) - 2 * right * (left @ self._cells) + right**2 * (left @ left)
        )

        def project(basis: np.ndarray) -> np.ndarray:
            return self._cells @ basis - np.outer(left, right @ basis)

        def covariance(basis: np.ndarray) -> np.ndarray:
            """Without the diagonal, which is mostly the noise of counting."""
            users = project(basis)
            return self._cells.T @ users - np.outer(right, left @ users) - variances[:, None] * basis

        basis = rng.standard_normal((len(columns), RANK + SPARE))
        for _ in range(ITERATIONS):  # the shift keeps negative eigenvalues from taking the subspace
            basis = np.linalg.qr(covariance(basis) + variances.mean() * basis)[0]
        values, vectors = np.linalg.eigh(basis.T @ covariance(basis))
        factors = basis @ vectors[:, -RANK:] * np.sqrt(values[-RANK:].clip(0))
        users, items = project(factors) * rows[:, None], factors * columns[:, None]
        # Unit spread, so that a coefficient learnt in one period holds in the next.
        scale = np.sqrt(np.mean(users**2, axis=0) @ np.mean(items**2, axis=0)) or 1.0
        self._users, self._items = (users / scale).astype(np.float32), items.astype(np.float32)
        own = (factors**2).sum(axis=1) * columns / scale
        self._own = self._cells.multiply(rows[:, None]).multiply(own).tocsr().astype(np.float32)

    def scores(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Users × items, leaving out what each pair says of itself."""
        return np.arcsinh(self._users[users] @ self._items[items].T - self._own[users][:, items].toarray())
