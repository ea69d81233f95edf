"""The appearance descriptor: statistics of DINOv2's tokens over a figure's canonical crop and the crop's symmetries.

It concatenates the mean class token, which identifies the kind of object, with the standard deviation of the patch
tokens inside the outline, which describes the pattern and depends less on the pose than their mean does.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from shapedex_server.metrics.base import FigureImage, ImageDescriptorColumn
from shapedex_server.models.dinov2 import DINOV2, PATCH_SIZE, compute_tokens
from shapedex_server.models.loading import require_vision
from shapedex_server.runtime.append_only import AppendOnlyTable

_CROP_SIZE = 140
_FIGURES_PER_FORWARD_PASS = 4
_DEVIATION_WEIGHT = 2.5  # of the normalised deviations, which vary less between figures than the class token does
_MIN_PATCH_WEIGHT = 1e-6  # so that a figure too thin to cover any pixel has a descriptor
_STORED_TYPE = np.dtype("<f2")


@dataclass(frozen=True)
class AppearanceColumn(ImageDescriptorColumn):
    """A batch is `(n, 2, d)` float32: unit vectors that are not, and that are, invariant to reflection."""

    _table: AppendOnlyTable | None = None

    @property
    def row_count(self) -> int:
        return len(self._table.columns[0]) if self._table else 0

    @staticmethod
    def get_storage_name() -> str:
        return f"appearance 2 {DINOV2.source}"

    @staticmethod
    def compute_batch(figures: Sequence[FigureImage]) -> np.ndarray:
        require_vision("comparing appearance")
        starts = range(0, len(figures), _FIGURES_PER_FORWARD_PASS)
        vectors = [_compute_vectors(figures[start : start + _FIGURES_PER_FORWARD_PASS]) for start in starts]
        return np.concatenate(vectors)

    @staticmethod
    def encode_batch(batch: np.ndarray) -> list[bytes]:
        return [row.tobytes() for row in batch.astype(_STORED_TYPE)]

    @staticmethod
    def decode_batch(values: Sequence[bytes | None]) -> np.ndarray:
        zeros = bytes(max(map(len, filter(None, values)), default=0))
        batch = np.frombuffer(b"".join([value or zeros for value in values]), _STORED_TYPE)
        dimension = len(zeros) // (2 * _STORED_TYPE.itemsize)
        return _normalize_rows(batch.astype(np.float32).reshape(len(values), 2, dimension))

    def extend_rows(self, batches: Iterable[np.ndarray]) -> AppearanceColumn:
        table = self._table
        for batch in batches:
            old_columns = table.columns if table else [np.empty((0, 0), np.float32)] * 2
            dimension = max(batch.shape[2], old_columns[0].shape[1])  # Rows without an image do not determine it.
            if not table or old_columns[0].shape[1] < dimension:
                table = AppendOnlyTable([np.zeros((len(old_columns[0]), dimension), np.float32) for _ in range(2)])
            batch = batch if batch.shape[2] else np.zeros((len(batch), 2, dimension), np.float32)
            table = table.extend([batch[:, 0], batch[:, 1]])
        return AppearanceColumn(table)

    def get_row(self, row: int) -> np.ndarray:
        return np.stack([self.get_vectors(mirror)[row] for mirror in (False, True)])[None]

    def get_vectors(self, mirror: bool) -> np.ndarray:
        """Return the `(row_count, d)` unit vectors, which with `mirror` are invariant to reflection."""
        return self._table.columns[mirror] if self._table else np.empty((0, 0), np.float32)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.finfo(np.float32).tiny)


def _compute_vectors(figures: Sequence[FigureImage]) -> np.ndarray:
    from shapedex_server.metrics.appearance.crops import make_canonical_crop  # loads OpenCV

    crops, coverages = zip(*(make_canonical_crop(figure, _CROP_SIZE) for figure in figures), strict=True)
    class_tokens, patch_tokens = compute_tokens(_stack_symmetries(crops))
    grid_size = _CROP_SIZE // PATCH_SIZE
    weights = _stack_symmetries(coverages).reshape(-1, grid_size, PATCH_SIZE, grid_size, PATCH_SIZE).mean(axis=(2, 4))
    weights = (weights + _MIN_PATCH_WEIGHT) / (weights + _MIN_PATCH_WEIGHT).sum(axis=(1, 2), keepdims=True)
    moments = [np.einsum("nij,nijd->nd", weights, patch_tokens**power) for power in (1, 2)]
    by_view = np.reshape([_normalize_rows(class_tokens), *moments], (3, len(figures), 4, -1))
    class_means, means, mean_squares = np.stack([by_view[:, :, :2].mean(axis=2), by_view.mean(axis=2)], axis=2)
    deviations = _normalize_rows(np.sqrt(np.maximum(mean_squares - means**2, 0)))
    return _normalize_rows(np.concatenate([_normalize_rows(class_means), _DEVIATION_WEIGHT * deviations], axis=2))


def _stack_symmetries(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return each of `images`, its rotation by 180°, and its two reflections."""
    return np.stack([view for image in images for view in (image, image[::-1, ::-1], image[::-1], image[:, ::-1])])
