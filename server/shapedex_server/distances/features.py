"""The indexed features of a series: its samples, keys, first harmonics and pose."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import WIDTH

KEY_SIZE = 16
_SINGLE_HARMONIC_KEY_COUNT = 12


class Features(NamedTuple):
    """One row per shape. All arrays are float32, and harmonics are scaled so that their squares sum to the mean square.

    Attributes:
        series: `(count, length)`, normalised.
        keys: `(count, 16)`: the magnitudes of the first harmonics, then the norms of bands of the others. Shifting or
            reversing a series changes only phases, and `|a - b| >= ||a| - |b||` in each band, so the distance between
            keys is a lower bound on the distance between series.
        harmonics: `(count, 32)`: real parts 0 to 15, then imaginary parts. Index 0 is the norm of harmonics above 15.
        pose: `(count, 16)`, from `compute_pose`; zeros for a series that has no outline.
    """

    series: np.ndarray
    keys: np.ndarray
    harmonics: np.ndarray
    pose: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Features:
        return Features(self.series[rows], self.keys[rows], self.harmonics[rows], self.pose[rows])


def compute_features(series: np.ndarray, pose: np.ndarray) -> Features:
    """Return the features of `(count, length)` normalised float32 `series` with `(count, 16)` float32 `pose`."""
    count, length = series.shape
    keys, harmonics = np.empty((count, KEY_SIZE), np.float32), np.zeros((count, 2 * WIDTH), np.float32)
    if count:
        # OpenCV's transform is faster than NumPy's and SciPy's, and its import takes a tenth of the time of SciPy's.
        _summarize_spectra(cv2.dft(series, flags=cv2.DFT_ROWS), _compute_band_edges(length), keys, harmonics)
    return Features(series, keys, harmonics, pose)


@cache
def _compute_band_edges(length: int) -> np.ndarray:
    """Return the first harmonic of each key, then the end. Bands widen as the power per harmonic falls."""
    first_band, end = _SINGLE_HARMONIC_KEY_COUNT + 1, length // 2 + 1
    bands = np.geomspace(first_band, 4 * first_band, KEY_SIZE - _SINGLE_HARMONIC_KEY_COUNT + 1)[:-1].round()
    return np.minimum(np.r_[1:first_band, bands, end], end).astype(np.int64)


@compile_kernel
def _summarize_spectra(spectra: np.ndarray, band_edges: np.ndarray, keys: np.ndarray, harmonics: np.ndarray) -> None:
    """In a row of `spectra`, harmonic k has its real part at 2k - 1 and its imaginary part, if any, at 2k."""
    length = spectra.shape[1]
    scale = np.float32(np.sqrt(2) / length)
    for row in range(len(spectra)):
        spectrum = spectra[row]
        if length % 2 == 0:
            spectrum[length - 1] *= np.float32(np.sqrt(0.5))  # the Nyquist harmonic has no conjugate
        for key in range(KEY_SIZE):
            keys[row, key] = scale * _compute_band_norm(spectrum, band_edges[key], band_edges[key + 1])
        harmonics[row, 0] = scale * _compute_band_norm(spectrum, WIDTH, length)
        for index in range(1, min(2 * WIDTH - 1, length)):
            harmonics[row, (index + 1) // 2 + (0 if index % 2 else WIDTH)] = scale * spectrum[index]


@compile_inline
def _compute_band_norm(spectrum: np.ndarray, first_harmonic: int, end_harmonic: int) -> np.float32:
    total, start = np.float32(0), 2 * first_harmonic - 1
    for index in range(min(2 * end_harmonic - 1, len(spectrum)) - start):
        total += spectrum[np.uintp(start + index)] * spectrum[np.uintp(start + index)]
    return np.sqrt(total)
