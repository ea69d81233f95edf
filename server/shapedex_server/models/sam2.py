"""SAM 2.1, which segments the object that points or a box indicate."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from shapedex_server.models.loading import ModelSpec, load_model, to_model_input

SAM2 = ModelSpec(
    "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", "Sam2Model", "SHAPEDEX_SAM2_MODEL"
)
SAM2_FAST = SAM2._replace(
    config_json="""{
        "prompt_encoder_config": {"image_size": 512},
        "vision_config": {"backbone_feature_sizes": [[128, 128], [64, 64], [32, 32]]}
    }"""
)
"""The same weights at half the input size, which is about four times as fast."""


class Embeddings(NamedTuple):
    """An encoded image, and the model that encoded it."""

    model: Any
    feature_maps: Any


def encode_image(pixels: np.ndarray, spec: ModelSpec = SAM2) -> Embeddings:
    """Return the embeddings of `(height, width, 3)` uint8 RGB `pixels` under the model `spec`."""
    model = load_model(spec)
    side = model.config.prompt_encoder_config.image_size
    interpolation = cv2.INTER_AREA if min(pixels.shape[:2]) > side else cv2.INTER_LINEAR
    resized = cv2.resize(pixels, (side, side), interpolation=interpolation)
    return Embeddings(model, model.get_image_embeddings(to_model_input(resized[None], model)))


def to_probability(logits: Any) -> Any:
    """Return the logistic function of `logits`, an array or a number, in a form that cannot overflow."""
    return 0.5 + np.tanh(logits / 2) / 2


def predict_masks(
    embeddings: Embeddings, points: np.ndarray, is_positive: np.ndarray, corners: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `(3, n, n)` logits of three candidate masks of the whole image, and the IoU predicted for each.

    Args:
        embeddings: The result of `encode_image`.
        points: `(n, 2)` of `x, y`, as fractions of the image's width and height.
        is_positive: `(n,)` booleans: whether each point is on the object.
        corners: The `(2, 2)` top-left and bottom-right corners of a box, in the same units, or None.
    """
    import torch

    model, prompts = embeddings.model, {}
    side = model.config.prompt_encoder_config.image_size
    if len(points):
        prompts["input_points"] = (points * side).astype(np.float32)[None, None]
        prompts["input_labels"] = is_positive.astype(np.int32)[None, None]
    if corners is not None:
        prompts["input_boxes"] = (corners * side).astype(np.float32).reshape(1, 1, 4)
    tensors = {name: torch.from_numpy(array).to(model.device) for name, array in prompts.items()}
    with torch.inference_mode():
        output = model(image_embeddings=embeddings.feature_maps, multimask_output=True, **tensors)
    return output.pred_masks[0, 0].float().cpu().numpy(), output.iou_scores[0, 0].float().cpu().numpy()
