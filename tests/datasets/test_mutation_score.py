import pytest
from mutants import PRODUCTS, survivors

from suite.datasets.selection import Selection


@pytest.mark.slow
@pytest.mark.parametrize("layer", PRODUCTS)
def test_the_quick_tier_kills_every_mutant(layer):
    found = dict(survivors(layer, Selection(layers=(layer,)).validation_cases()))
    assert found
    assert not [name for name, survives in found.items() if survives]
