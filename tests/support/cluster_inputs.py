"""Clusters of outlines, with exact copies among them so that distances tie."""

import numpy as np


def make_tied_series(row_count, seed, length=64):
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, length, endpoint=False)
    basis = np.concatenate([[np.cos(k * angles) / k, np.sin(k * angles) / k] for k in range(2, 6)])
    centres = np.random.default_rng(0).normal(0, 0.15, (30, len(basis)))
    weights = centres[rng.integers(30, size=row_count)] + rng.normal(0, 0.03, (row_count, len(basis)))
    weights[rng.integers(row_count, size=row_count // 10)] = weights[rng.integers(20, size=row_count // 10)]
    return (1 + weights @ basis).clip(min=0.05).astype("f4")


def make_tied_outlines(row_count, seed):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False) + np.random.default_rng(seed).integers(
        8, size=(row_count, 1)
    )
    return list(make_tied_series(row_count, seed)[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=2))
