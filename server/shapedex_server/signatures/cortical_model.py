"""The cortical model with centripetal autowaves, and the signature that counts its pulses.

From J. M. Kinser, "Image Signatures: Ontology and Classification", equations 1 to 11. The paper specifies no constants:
those of the neurons are the ones that public ports of the model use.
"""

import numpy as np

from shapedex_server.runtime.jit import compile_inline, compile_strict_kernel

INPUT_SIZE = 64
STEP_COUNT = 25
SIGNATURE_LENGTH = 2 * STEP_COUNT

_STATE_DECAY = np.float32(0.9)  # f
_THRESHOLD_DECAY = np.float32(0.8)  # g
_THRESHOLD_BOOST = np.float32(20)  # h
_THRESHOLD_DRIFT = np.float32(0.1)
_MAX_UNCOUPLED_PULSE_COUNT = 10  # An autowave starts only above this count.

# The smoothing filter has the weights 1 3 5 6 5 3 1 along each axis: an integer Gaussian with σ = 1.5 pixels.
# It is compiled here because a signature applies it up to 48 times, and as many OpenCV calls take longer than the
# whole simulation.
_FILTER_RADIUS = 3
_HALF_FILTER_SUM = 24 * 24 // 2

# The grid is flattened with zero padding between and around its rows, so that each step is one vectorised loop.
_ROW_STRIDE = INPUT_SIZE + _FILTER_RADIUS
_CELL_COUNT = INPUT_SIZE * _ROW_STRIDE
_PADDING = _FILTER_RADIUS * _ROW_STRIDE + _FILTER_RADIUS
_NEURON_MASK = (np.arange(_CELL_COUNT) % _ROW_STRIDE < INPUT_SIZE).astype(np.uint8)


def compute_signature(image: np.ndarray) -> np.ndarray:
    """Return 25 pulse counts and 25 edge counts, as int32, for an `(INPUT_SIZE, INPUT_SIZE)` uint8 `image`."""
    stimulus, signature = np.zeros((INPUT_SIZE, _ROW_STRIDE), np.float32), np.zeros(SIGNATURE_LENGTH, np.int32)
    np.divide(image, np.float32(255), out=stimulus[:, :INPUT_SIZE])
    state, threshold = np.zeros(_CELL_COUNT, np.float32), np.ones(_CELL_COUNT, np.float32)
    pulses, wave, column_sums = np.zeros((3, _CELL_COUNT + 2 * _PADDING), np.uint8)
    smoothed = np.empty(_CELL_COUNT, np.uint16)
    _simulate_neurons(stimulus.ravel(), state, threshold, pulses, wave, column_sums, smoothed, signature)
    return signature


def normalize_signatures(signatures: np.ndarray) -> np.ndarray:
    """Scale `(..., 50)` `signatures` to sum 1, as float64. An all-zero signature is unchanged."""
    return signatures / np.maximum(signatures.sum(axis=-1, keepdims=True), 1)


def score_signatures(query: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return equation 12, from -1 to 1, between the `(50,)` signature `query` and each of `(n, 50)` `candidates`."""
    return 1 - np.abs(normalize_signatures(candidates) - normalize_signatures(query)).sum(axis=-1)


@compile_inline
def _apply_filter(values: np.ndarray, start: int, stride: int) -> int:
    inner = values[start + 2 * stride] + values[start + 4 * stride]
    outer = values[start + stride] + values[start + 5 * stride]
    return 6 * values[start + 3 * stride] + 5 * inner + 3 * outer + values[start] + values[start + 6 * stride]


@compile_inline
def _smooth_grid(grid: np.ndarray, column_sums: np.ndarray, smoothed: np.ndarray) -> None:
    for i in range(_CELL_COUNT + 2 * _FILTER_RADIUS):
        column_sums[i] = _apply_filter(grid, i, _ROW_STRIDE)
    for i in range(_CELL_COUNT):
        smoothed[i] = _apply_filter(column_sums, i, 1)


@compile_inline
def _count_edges(pulses: np.ndarray) -> int:
    """Count the pulsing neurons that have a non-pulsing 4-neighbour."""
    edge_count = np.uint16(0)
    for i in range(_CELL_COUNT):
        index = _PADDING + i
        is_interior = pulses[index - 1] & pulses[index + 1] & pulses[index - _ROW_STRIDE] & pulses[index + _ROW_STRIDE]
        edge_count = np.uint16(edge_count + (pulses[index] & ~is_interior))
    return int(edge_count)


@compile_strict_kernel
def _simulate_neurons(
    stimulus: np.ndarray,
    state: np.ndarray,
    threshold: np.ndarray,
    pulses: np.ndarray,
    wave: np.ndarray,
    column_sums: np.ndarray,
    smoothed: np.ndarray,
    signature: np.ndarray,
) -> None:
    for step in range(STEP_COUNT):
        is_coupled = step > 0 and signature[step - 1] > _MAX_UNCOUPLED_PULSE_COUNT
        if is_coupled:
            # One step of curvature flow: dilate the concave boundaries, then erode the convex ones.
            _smooth_grid(pulses, column_sums, smoothed)
            for i in range(_CELL_COUNT):
                wave[_PADDING + i] = (pulses[_PADDING + i] | (smoothed[i] > _HALF_FILTER_SUM)) & _NEURON_MASK[i]
            _smooth_grid(wave, column_sums, smoothed)
            for i in range(_CELL_COUNT):
                wave[_PADDING + i] &= smoothed[i] >= _HALF_FILTER_SUM
        pulse_count, coupling = np.int32(0), np.float32(is_coupled)
        for i in range(_CELL_COUNT):
            state[i] = _STATE_DECAY * state[i] + stimulus[i] + coupling * np.float32(wave[_PADDING + i])
            is_pulsing = state[i] > threshold[i]
            boost = _THRESHOLD_BOOST if is_pulsing else np.float32(0)
            threshold[i] = _THRESHOLD_DECAY * threshold[i] + boost + _THRESHOLD_DRIFT
            pulses[_PADDING + i] = is_pulsing
            pulse_count = np.int32(pulse_count + is_pulsing)
        signature[step], signature[STEP_COUNT + step] = pulse_count, _count_edges(pulses) if pulse_count else 0
