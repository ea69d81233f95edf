"""Fourier descriptors, Procrustes alignment and the classification features."""

import numpy as np
import pyefd
import pytest

from shapedex_server.morphometrics import fourier, procrustes
from shapedex_server.morphometrics.features import compute_outline_features
from shapedex_server.runtime.execution import Executor
from support.species import make_species_outlines, randomize_pose
from support.synthetic_shapes import FIGURES, LETTER_F

OUTLINES, LABELS = make_species_outlines(7, variation=0.4)
GROUPS = np.unique(LABELS, return_inverse=True)[1]


def randomize_poses(seed, mirror=True):
    rng = np.random.default_rng(seed)
    return [randomize_pose(outline, rng, mirror) for outline in OUTLINES]


@pytest.mark.parametrize("harmonic_count", [1, 20, 300])
def test_fourier_descriptors_equal_pyefd(harmonic_count):
    outlines = [*randomize_poses(0), LETTER_F, np.repeat(LETTER_F, 2, axis=0)]
    for outline, actual in zip(outlines, fourier.compute_fourier_descriptors(outlines, harmonic_count), strict=True):
        closed = np.vstack([outline, outline[:1]])[
            np.r_[True, np.diff(outline, axis=0, append=outline[:1]).any(axis=1)]
        ]
        expected = pyefd.elliptic_fourier_descriptors(closed, harmonic_count, normalize=True)
        # pyefd negates all coefficients of about half of the shapes, which then have a1 = -1.
        np.testing.assert_allclose(actual, expected * expected[0, 0], atol=1e-9)


@pytest.mark.parametrize("mirror", [False, True])
def test_aligned_fourier_descriptors_do_not_depend_on_pose(mirror):
    first, second = (fourier.compute_fourier_descriptors(randomize_poses(seed, mirror), 10) for seed in (0, 1))
    assert not np.allclose(first, second)
    aligned = [fourier.align_fourier_descriptors(coefficients, mirror) for coefficients in (first, second)]
    np.testing.assert_allclose(*aligned, atol=1e-9)


@pytest.mark.parametrize("mirror", [False, True])
def test_alignment_equals_brute_force(mirror):
    reference, *spectra = procrustes.compute_spectra(FIGURES[:8])
    distances = np.linalg.norm(procrustes.align_spectra(np.array(spectra), reference, mirror) - reference, axis=1)
    shifts = np.exp(1j * np.outer(np.linspace(0, 2 * np.pi, 5000), procrustes.HARMONICS))
    for spectrum, actual in zip(spectra, distances, strict=True):
        variants = [spectrum, spectrum.conj()] if mirror else [spectrum]
        correlation = max(abs((variant * shifts) @ reference.conj()).max() for variant in variants)
        assert actual == pytest.approx(np.sqrt(2 - 2 * correlation), abs=1e-5)


@pytest.mark.parametrize("mirror", [False, True])
def test_morphospace_and_means_do_not_depend_on_pose(mirror):
    spectra = [procrustes.compute_spectra(randomize_poses(seed, mirror)) for seed in (0, 1)]
    first, second = (procrustes.fit_morphospace(each, 4, mirror, Executor()) for each in spectra)
    for expected, actual in zip(first, second, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    means = [procrustes.compute_mean_shapes(each, GROUPS, mirror, Executor()) for each in spectra]
    np.testing.assert_allclose(*means, atol=1e-6)


def test_morphospace_equals_the_svd_of_the_aligned_points():
    spectra = procrustes.compute_spectra(OUTLINES)
    points = procrustes.to_outlines(procrustes.superimpose_spectra(spectra, True, Executor()))
    morphospace = procrustes.fit_morphospace(spectra, len(OUTLINES) - 1, True, Executor())
    variances = np.linalg.svd((points - points.mean(axis=0)).reshape(len(points), -1), compute_uv=False) ** 2
    np.testing.assert_allclose(morphospace.explained_variance_ratio, variances[:-1] / variances.sum(), atol=1e-9)
    reconstructed = morphospace.mean_outline + np.tensordot(morphospace.scores, morphospace.components, 1)
    np.testing.assert_allclose(reconstructed, points, atol=1e-6)


def test_large_set_is_aligned_to_the_mean_of_a_sample(monkeypatch):
    spectra = procrustes.compute_spectra(randomize_poses(0)[:7] * 3)
    expected = procrustes.superimpose_spectra(spectra, True, Executor())
    monkeypatch.setattr(procrustes, "_MAX_ITERATION_SAMPLE", 15)
    monkeypatch.setattr(procrustes, "_ROWS_PER_TASK", 4)
    actual = procrustes.superimpose_spectra(spectra, True, Executor())
    assert actual.var(axis=0).sum() == pytest.approx(expected.var(axis=0).sum(), rel=0.02)


def test_superimposition_stops_when_the_mean_has_converged(monkeypatch):
    calls, align_spectra = [], procrustes.align_spectra
    monkeypatch.setattr(procrustes, "align_spectra", lambda *inputs: calls.append(inputs) or align_spectra(*inputs))
    procrustes.superimpose_spectra(procrustes.compute_spectra(randomize_poses(0)[:7]), True, Executor())
    assert len(calls) < 10


def test_features_do_not_depend_on_pose():
    first, second = (compute_outline_features(randomize_poses(seed)) for seed in (0, 1))
    assert np.median(abs(first - second)) < 1e-5
    assert (abs(first - second) < 0.1 * first.std(axis=0) + 1e-4).all()
