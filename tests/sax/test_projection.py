"""Candidate pairs by random projection."""

import itertools

import numpy as np
import pytest

from naive import sax as naive
from shapedex_server.sax.projection import iter_candidate_pairs
from shapedex_server.sax.words import compute_min_error_words


def collect_pairs(*inputs, **options):
    chunks = [np.c_[a, b] for a, b in iter_candidate_pairs(*inputs, **options)]
    return np.concatenate([np.empty((0, 2), int), *chunks])


def to_pair_set(pairs):
    pair_set = set(map(tuple, pairs.tolist()))
    assert len(pair_set) == len(pairs), "a pair was yielded twice"
    return pair_set


def make_random_words(seed, count, word_length=20, alphabet=4):
    return np.random.default_rng(seed).integers(0, alphabet, (count, word_length), dtype=np.uint8)


def compute_magnitudes(series):
    return (np.abs(np.fft.rfft(series))[:, 1:9] * np.sqrt(2) / series.shape[1]).astype("f4")


def compute_hamming_distance(a, b, mirror):
    return min(
        (a != np.roll(side, shift)).sum() for side in ([b, b[::-1]] if mirror else [b]) for shift in range(len(a))
    )


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("word_length", [1, 5, 8])
def test_the_first_round_pairs_exactly_the_rotations_of_one_word(mirror, word_length):
    words = make_random_words(1, 60, word_length, alphabet=2)
    expected = {
        (a, b)
        for a, b in itertools.product(range(60), repeat=2)
        if not compute_hamming_distance(words[a], words[b], mirror)
    }
    assert to_pair_set(collect_pairs(words, mirror=mirror, rounds=1)) == {(a, b) for a, b in expected if a < b}
    joined = to_pair_set(collect_pairs(words[:25], words[25:], mirror=mirror, rounds=1))
    assert joined == {(a, b - 25) for a, b in expected if a < 25 <= b}


def test_masks_tolerate_substitutions_in_at_most_half_of_the_letters():
    words = make_random_words(2, 100, alphabet=8)
    modified = np.roll(words, 7, axis=1)[:, ::-1].copy()
    modified[:, 3] = (modified[:, 3] + 1) % 8
    pair_set = to_pair_set(collect_pairs(words, modified, mirror=True))
    assert pair_set >= {(row, row) for row in range(100)}
    assert max(compute_hamming_distance(words[a], modified[b], mirror=True) for a, b in pair_set) <= 10
    assert not to_pair_set(collect_pairs(words, modified, mirror=True, rounds=1))
    assert not to_pair_set(collect_pairs(words, modified, mirror=False))


def test_the_seed_determines_the_candidates():
    words = make_random_words(3, 300, 12)
    first, repeated, other = (collect_pairs(words, mirror=True, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize("seed", range(3))
def test_noisy_rotated_copies_are_found_among_few_candidates(seed):
    rng = np.random.default_rng(seed)
    originals = naive.make_smooth_series(rng, 1000, 128)
    copies = [np.roll(row[:: rng.choice([1, -1])], rng.integers(128)) for row in originals[:300]]
    series = np.vstack([originals, copies + rng.normal(0, 0.01, (300, 128))]).astype("f4")
    letters = compute_min_error_words(series, 20, 4).letters
    pair_set = to_pair_set(
        collect_pairs(letters, mirror=True, seed=seed, left_keys=compute_magnitudes(series), get_radius=lambda: 0.02)
    )
    # Noise moves a few copies' best shift to another part of a segment, which changes many letters.
    assert len(pair_set & {(row, 1000 + row) for row in range(300)}) >= 0.98 * 300
    assert len(pair_set) < 400


def test_keys_prune_exactly_the_pairs_beyond_the_radius():
    keys = np.random.default_rng(4).normal(size=(200, 3)).astype("f4")
    is_within_radius = np.linalg.norm(keys[:, None] - keys, axis=2) <= 0.8
    words = np.zeros((200, 6), np.uint8)
    options = {"mirror": True, "rounds": 1, "get_radius": lambda: 0.8}
    assert to_pair_set(collect_pairs(words, left_keys=keys, **options)) == to_pair_set(
        np.argwhere(np.triu(is_within_radius, 1))
    )
    joined = collect_pairs(words[:80], words[80:], left_keys=keys[:80], right_keys=keys[80:], **options)
    assert to_pair_set(joined) == to_pair_set(np.argwhere(is_within_radius[:80, 80:]))


def test_a_decreasing_radius_applies_within_a_round():
    keys = np.random.default_rng(5).normal(size=(900, 3)).astype("f4")
    radius = np.inf
    chunks = iter_candidate_pairs(np.zeros((900, 6), np.uint8), mirror=True, left_keys=keys, get_radius=lambda: radius)
    early_chunks = [next(chunks), next(chunks)]
    radius = 0.1
    a, b = np.concatenate(list(chunks), axis=1)
    assert all(len(rows) for rows, _ in early_chunks)
    assert 0 < np.linalg.norm(keys[a] - keys[b], axis=1).max() <= 0.1001


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_pair_count_among_copies_is_linear_and_one_hub_connects_them(noise):
    rng = np.random.default_rng(6)
    words = np.vstack(
        [
            np.tile(make_random_words(7, 1, alphabet=8), (20_000, 1)),
            np.tile(make_random_words(8, 50, alphabet=8), (2, 1)),
        ]
    )
    keys = (noise * rng.normal(size=(len(words), 4))).astype("f4")
    chunks = list(iter_candidate_pairs(words, mirror=True, left_keys=keys, get_radius=lambda: 0.02))
    a, b = np.concatenate(chunks, axis=1)
    assert max(len(rows) for rows, _ in chunks) <= 65_536
    assert len(a) < 100 * len(words)
    assert np.bincount(np.r_[a, b]).max() == 19_999
    assert to_pair_set(np.c_[a, b][a >= 20_000]) == {(row, row + 50) for row in range(20_000, 20_050)}


def test_one_shape_is_paired_with_all_its_copies_in_a_join():
    word = make_random_words(9, 1)
    assert len(collect_pairs(word, np.tile(word, (5000, 1)), mirror=True, rounds=2)) == 5000


@pytest.mark.parametrize("sizes", [(0,), (1,), (0, 3), (3, 0)])
def test_too_few_shapes_yield_no_pairs(sizes):
    assert not len(collect_pairs(*(make_random_words(0, size) for size in sizes), mirror=True))
