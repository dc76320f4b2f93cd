"""Nash averaging (Balduzzi et al., 2018): ratings that a copy of a player, or a weak one, cannot sway."""

import numpy as np
from jaxtyping import Float

SLACK = 1e-7  # below the game's value, so that rounding cannot leave no mixture that reaches it


def nash_mixture(payoffs: Float[np.ndarray, "own other"]) -> Float[np.ndarray, " own"]:
    """The mixture of rows whose worst payoff over the columns is highest. Of several, the one of most entropy."""
    from scipy.optimize import LinearConstraint, linprog, minimize  # slow to import

    rows, columns = payoffs.shape
    # The unknowns are each row's share, and then the payoff that they guarantee.
    guarantee = linprog(
        c=[*np.zeros(rows), -1],
        A_ub=np.column_stack([-payoffs.T, np.ones(columns)]),
        b_ub=np.zeros(columns),
        A_eq=[[*np.ones(rows), 0]],
        b_eq=[1],
        bounds=[*[(0, 1)] * rows, (None, None)],
    )
    shares, value = guarantee.x[:-1], guarantee.x[-1]

    def negative_entropy(shares: Float[np.ndarray, " own"]) -> tuple[float, Float[np.ndarray, " own"]]:
        logarithms = np.log(shares + SLACK)
        return float((shares + SLACK) @ logarithms), logarithms + 1

    constraints = LinearConstraint(payoffs.T, lb=value - SLACK), LinearConstraint(np.ones(rows), 1, 1)
    flattest = minimize(
        negative_entropy, shares, jac=True, bounds=[(0, 1)] * rows, constraints=constraints, method="SLSQP", tol=1e-10
    )
    return flattest.x / flattest.x.sum()
