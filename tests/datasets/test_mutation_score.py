import pytest
from mutants import TABLE, survivors

from suite.datasets.selection import Selection


@pytest.mark.slow
@pytest.mark.parametrize("layer", TABLE)
def test_the_quick_tier_kills_every_mutant(layer):
    found = dict(survivors(layer, Selection(layers=(layer,)).validation_cases()))
    assert found
    assert not [name for name, survives in found.items() if survives]
