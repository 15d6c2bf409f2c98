"""How many neighbours a meter needs, and how many of their shares open a secret (Bell et al. 2020, Section 3.5).

Each neighbour costs a meter a key agreement and a mask, so the graph is the sparsest that is both private and likely to
survive its dropouts. Under a separate enrolment key it must also pass the meters' own, stricter checks.
"""

import functools
import math

from coordinator.config.settings import Rules
from edge_sdk.protocol.graph import MAX_HOLDERS, Graph, chance_of_drawing

EXPOSURE = 2.0**-40
"""The most chance that colluders can open any one meter's vector in a sum."""
FAILURE = 1e-3
"""The most chance that the declared share of dropouts leaves a secret beyond recovery."""


def graph_for(cohort: int, rules: Rules, colluders: int = 0) -> Graph:
    """Return the sparsest graph that meets both bounds, or else the complete one.

    Args:
        cohort: How many meters have offered keys.
        rules: The operator's `holders` and `threshold` are used only where the meters assume no colluders.
        colluders: How many the meters assume.
    """
    if colluders or rules.holders is None or rules.threshold is None:
        return _derived(cohort, rules.dropout, rules.collusion, colluders)
    return Graph(cohort, rules.holders, rules.threshold) if rules.holders <= cohort else _densest(cohort, 0)


def likely_colluders(graph: Graph, collusion: float) -> int:
    """Return the most colluders among one meter's neighbours, but for a chance of `FAILURE`."""
    colluding, neighbours = math.ceil(collusion * graph.cohort - 1e-9), graph.holders - 1
    most = 0
    while chance_of_drawing(most + 1, neighbours, colluding, graph.cohort - 1) > FAILURE:
        most += 1
    return most


@functools.lru_cache(maxsize=1024)
def _derived(cohort: int, dropout: float, collusion: float, colluders: int) -> Graph:
    dropping, colluding = math.ceil(dropout * cohort - 1e-9), math.ceil(collusion * cohort - 1e-9)
    for reach in range(1, min(cohort - 1, MAX_HOLDERS) // 2):
        neighbours, threshold = 2 * reach, reach + 1
        # Colluders and dropouts part the circle if they fill `reach` places in a row.
        exposure = chance_of_drawing(reach, reach, dropping + colluding, cohort)
        exposure += chance_of_drawing(threshold, neighbours, colluding, cohort - 1)
        # A meter that has dropped out holds no share of its own secret.
        failure = chance_of_drawing(neighbours - threshold + 1, neighbours, dropping, cohort - 1)
        if cohort * exposure > EXPOSURE or cohort * failure > FAILURE:
            continue
        graph = Graph(cohort, neighbours + 1, threshold, colluders)
        # The meters see a gap wherever `reach` seats hold no more survivors than may be colluding.
        failure += chance_of_drawing(reach - graph.bridges, reach, dropping, cohort)
        if graph.resists_colluders and cohort * failure <= FAILURE:
            return graph
    return _densest(cohort, colluders)


def _densest(cohort: int, colluders: int) -> Graph:
    holders = min(cohort, MAX_HOLDERS)
    return Graph(cohort, holders, holders // 2 + 1, colluders)
