import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def single_thread():
    """BLAS and OpenMP threads busy-wait, which is very slow beside other test processes."""
    with threadpool_limits(1):
        yield
