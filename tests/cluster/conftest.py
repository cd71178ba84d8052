import pytest


@pytest.fixture(scope="module")
def cluster():
    """One private Ray for a whole module."""
    from graphfill.cluster.session import private_ray

    with private_ray(workers=3):
        yield
