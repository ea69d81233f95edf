"""SAX words, against a naive reference and saxpy."""

import numpy as np
import pytest
from saxpy.alphabet import cuts_for_asize
from saxpy.paa import paa
from saxpy.sax import ts_to_string

from naive import sax as naive
from shapedex_proto.common.errors import InvalidInput
from shapedex_server.sax.words import compute_min_error_words, to_letters, to_text

SIZES = [(256, 20, 4), (64, 16, 3), (50, 7, 26), (31, 31, 5), (30, 29, 2), (24, 1, 4), (1, 1, 2)]


def assert_words_equal_naive(series, word_length, alphabet):
    for row, letters, shift, error in zip(series, *compute_min_error_words(series, word_length, alphabet), strict=True):
        expected = naive.find_best_word(row, word_length, alphabet)
        assert (letters.tolist(), shift) == expected[:2]
        assert error == pytest.approx(expected[2], rel=1e-5)


@pytest.mark.parametrize(("length", "word_length", "alphabet"), SIZES)
def test_words_equal_the_naive_search_over_shifts(length, word_length, alphabet):
    rng = np.random.default_rng(length)
    series = np.vstack([naive.make_smooth_series(rng, 6, length) * 0.2, rng.normal(5, 2, (6, length))]).astype("f4")
    assert_words_equal_naive(series, word_length, alphabet)


@pytest.mark.parametrize(("length", "word_length", "alphabet"), [(120, 20, 4), (120, 16, 3), (120, 7, 6)])
def test_symmetric_and_constant_series_break_ties_by_word_then_shift(length, word_length, alphabet):
    indices = np.arange(length)
    series = [
        np.zeros(length),
        np.full(length, 3.3),
        indices % 2,
        indices % 30 < 15,
        abs(indices % 40 - 20),
        indices == 17,
    ]
    assert_words_equal_naive(np.array(series, "f4"), word_length, alphabet)


def test_the_word_does_not_depend_on_where_the_series_starts():
    rng = np.random.default_rng(1)
    series = naive.make_smooth_series(rng, 200, 256)
    words, shifted = compute_min_error_words(series, 20, 4), compute_min_error_words(np.roll(series, 37, axis=1), 20, 4)
    np.testing.assert_array_equal(words.letters, shifted.letters)
    np.testing.assert_array_equal((words.shifts + 37) % 256, shifted.shifts)


@pytest.mark.parametrize(("length", "word_length", "alphabet"), [(256, 20, 4), (256, 16, 7), (100, 9, 3)])
def test_words_agree_with_saxpy_at_the_selected_shift(length, word_length, alphabet):
    series = naive.make_smooth_series(np.random.default_rng(2), 20, length)
    words = compute_min_error_words(series, word_length, alphabet)
    shifted = [np.roll(naive.compute_zscore(row), -shift) for row, shift in zip(series, words.shifts, strict=True)]
    expected = [ts_to_string(paa(row, word_length), cuts_for_asize(alphabet)) for row in shifted]
    assert to_text(words.letters).tolist() == expected


@pytest.mark.parametrize("count", [0, 1, 5])
def test_text_round_trip(count):
    letters = np.random.default_rng(3).integers(0, 26, (count, 9), dtype=np.uint8)
    text = to_text(letters).tolist()
    assert text == ["".join(chr(ord("a") + letter) for letter in word) for word in letters.tolist()]
    np.testing.assert_array_equal(to_letters(text, 9), letters, strict=True)


@pytest.mark.parametrize("alphabet", [2, 4, 11, 26])
def test_mindist_is_a_lower_bound_as_the_words_align_the_series(alphabet):
    series = naive.make_smooth_series(np.random.default_rng(4), 40, 100)
    letters, shifts, _ = compute_min_error_words(series, 12, alphabet)
    aligned = np.array([np.roll(row, -shift) for row, shift in zip(series, shifts, strict=True)])
    distances = np.array([naive.compute_mindist(letters[0], word, alphabet) for word in letters])
    assert (distances <= np.sqrt(np.mean((aligned - aligned[0]) ** 2, axis=1))).all()


@pytest.mark.parametrize(
    ("word_length", "alphabet", "field"),
    [(0, 4, "word_length"), (33, 4, "word_length"), (8, 1, "alphabet"), (8, 27, "alphabet")],
)
def test_invalid_sizes_are_rejected(word_length, alphabet, field):
    with pytest.raises(InvalidInput, match=field):
        compute_min_error_words(np.zeros((1, 32), "f4"), word_length, alphabet)
