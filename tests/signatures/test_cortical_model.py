import numpy as np
import pytest

from naive import cortical_model
from shapedex_server.signatures.cortical_model import INPUT_SIZE, compute_signature
from support.synthetic_images import draw_scene


def generate_images():
    rng, shape = np.random.default_rng(0), (INPUT_SIZE, INPUT_SIZE)
    yield from (np.asarray(draw_scene(seed, *shape).convert("L")) for seed in range(4))
    yield rng.integers(256, size=shape, dtype="u1")
    yield (rng.random(shape) < 0.002).astype("u1") * 255  # Too few pulses to start an autowave.
    yield from (np.full(shape, intensity, "u1") for intensity in (0, 30, 255))


@pytest.mark.parametrize("image", list(generate_images()))
def test_kernel_equals_the_reference_implementation(image):
    signature = compute_signature(image)
    assert signature.dtype == np.int32
    assert signature.tolist() == cortical_model.compute_signature(image).tolist()
    assert signature.tolist() == compute_signature(image.T[::-1]).tolist()
