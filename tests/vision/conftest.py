"""These tests run the real models. `make test-vision` installs the extra and runs them."""

import pytest

from shapedex_proto.common.errors import Unavailable
from shapedex_server.models.dinov2 import DINOV2
from shapedex_server.models.loading import load_model
from shapedex_server.models.sam2 import SAM2_FAST


@pytest.fixture(scope="session")
def require_model():
    def require_model(spec):
        try:
            load_model(spec)
        except Unavailable as error:
            pytest.skip(f"the download was refused: {error}")

    return require_model


@pytest.fixture(scope="session")
def dinov2(require_model):
    require_model(DINOV2)


@pytest.fixture
def segmentation_models(dinov2, require_model, monkeypatch):
    """Load both models and restore the default of the model fallback, which all other tests disable."""
    require_model(SAM2_FAST)
    monkeypatch.delenv("SHAPEDEX_MODEL_FALLBACK")
