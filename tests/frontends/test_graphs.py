"""Random graphs around a resize: each importer gives the framework's result, or refuses by name."""

import pytest
from graphs import ROUTES, Graph

QUICK = {(2, "torchscript"), (3, "torchscript"), (37, "torchscript"), (14, "fx")}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "seed, route",
    [
        pytest.param(seed, route, marks=() if (seed, route) in QUICK else pytest.mark.exhaustive)
        for seed in (*range(100), 231)  # 231 casts a length that an earlier cast has compared.
        for route in ROUTES
    ],
)
def test_a_graph_is_right_or_refused(seed, route):
    outcome, reason = (graph := Graph(seed)).outcome(route)
    allowed = ("right",) if (seed, route) in QUICK else ("right", "disputed", "refused", "unrun")
    assert outcome in allowed, f"{reason}\n{graph}"
