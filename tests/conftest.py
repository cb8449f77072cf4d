import pytest
from hypothesis import settings

from suite.impl import Context

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def context():
    return Context()
