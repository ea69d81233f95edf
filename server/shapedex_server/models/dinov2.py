"""DINOv2, a self-supervised vision transformer whose tokens describe an image and its patches."""

import numpy as np

from shapedex_server.models.loading import ModelSpec, load_model, to_model_input

DINOV2 = ModelSpec(
    "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", "Dinov2Model", "SHAPEDEX_DINOV2_MODEL"
)
PATCH_SIZE = 14


def compute_tokens(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(n, d)` class tokens and the `(n, rows, columns, d)` patch tokens, both float32.

    `images` is `(n, height, width, 3)` uint8 RGB, with sides that are multiples of `PATCH_SIZE`.
    """
    model = load_model(DINOV2)
    import torch

    with torch.inference_mode():
        tokens = model(pixel_values=to_model_input(images, model)).last_hidden_state.float().cpu().numpy()
    grid_shape = len(images), images.shape[1] // PATCH_SIZE, images.shape[2] // PATCH_SIZE, -1
    return tokens[:, 0], tokens[:, 1:].reshape(grid_shape)
