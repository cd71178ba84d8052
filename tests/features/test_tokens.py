"""The tokenizer's kernel, against the patterns that define a word."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from graphfill.features.types.tokens import NGRAM_MARK, composed, tokenize

CELLS = st.none() | st.text("aZ09 _-\0") | st.text("aZ1 ,\xa0É\u0301\u2014İ\u212a東") | st.text()


@pytest.mark.parametrize(
    ("tokenizer", "between"), [("words", r"[^\pL\pN]+"), ("ngrams", r"[^\pL\pN\pM]+")]
)
@settings(deadline=None)  # the first call compiles
@given(cells=st.lists(CELLS, max_size=6), skipped=st.integers(0, 2))
@example(cells=["a", "b", "c d"], skipped=0)  # the most words that so many bytes can hold
def test_words_are_what_the_pattern_leaves(tokenizer, between, cells, skipped):
    texts = pa.array(["sliced off"] * skipped + cells, pa.large_string())[skipped:]
    lower = pc.utf8_lower(composed(texts) if tokenizer == "ngrams" else texts)
    lists = pc.split_pattern_regex(lower, between).to_pylist()
    expected = [(row, word) for row, words in enumerate(lists) for word in words or [] if word]
    rows, tokens = tokenize(texts, tokenizer)
    found = zip(rows.tolist(), tokens.to_pylist(), strict=True)
    assert sorted(pair for pair in found if pair[1][0] != NGRAM_MARK) == sorted(expected)
