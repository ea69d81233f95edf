"""The parts of model segmentation that need no model."""

import numpy as np
import pytest

from shapedex_proto.common.errors import InvalidInput
from shapedex_server.segmentation.completion import IRREPARABLE_REASONS
from shapedex_server.segmentation.confidence import COEFFICIENTS
from shapedex_server.segmentation.model_fallback import is_fallback_enabled
from shapedex_server.segmentation.patches import extend_coverage, find_salient_patches, fit_discriminant, score_patches


def make_tokens():
    """Return noisy tokens of a background, a central object and a larger one on the border, and the first's mask."""
    rng, labels = np.random.default_rng(0), np.zeros((12, 16), int)
    labels[4:9, 5:11], labels[:, :3] = 1, 2
    return 2 * rng.normal(size=(3, 32))[labels] + rng.normal(size=(12, 16, 32)), labels == 1


def test_discriminant_is_a_ridge_regression_scaled_to_the_class_means():
    tokens, mask = make_tokens()
    weights = fit_discriminant(tokens, mask.astype(float), 2.0)
    design = np.vstack([(tokens - tokens.mean(axis=(0, 1))).reshape(-1, 32), np.sqrt(2.0 * mask.size) * np.eye(32)])
    expected = np.linalg.lstsq(design, np.append(mask, np.zeros(32)))[0]
    assert weights[:-1] / np.linalg.norm(weights[:-1]) == pytest.approx(expected / np.linalg.norm(expected))
    scores = score_patches(tokens, weights)
    assert (scores[mask].mean(), scores[~mask].mean()) == pytest.approx((1, -1))


def test_self_training_extends_a_part_to_its_object():
    tokens, mask = make_tokens()
    assert np.array_equal(extend_coverage(tokens, mask * (np.arange(16) < 8.0).astype(float)) > 0, mask)


@pytest.mark.parametrize("coverage", [0, 1])
def test_self_training_retains_a_constant_coverage(coverage):
    assert (extend_coverage(make_tokens()[0], np.full((12, 16), float(coverage))) == 2 * coverage - 1).all()


def test_subject_is_the_object_that_avoids_the_border():
    tokens, mask = make_tokens()
    assert np.array_equal(find_salient_patches(tokens), mask)


def test_irreparable_reasons_are_review_reasons():
    assert set(IRREPARABLE_REASONS) < set(COEFFICIENTS)


def test_invalid_fallback_setting_is_rejected(monkeypatch):
    monkeypatch.setenv("SHAPEDEX_MODEL_FALLBACK", "no")
    with pytest.raises(InvalidInput, match='SHAPEDEX_MODEL_FALLBACK must be "on" or "off"'):
        is_fallback_enabled()
