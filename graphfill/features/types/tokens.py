"""From text to tokens: its words, and character n-grams where spaces do not set words apart."""

from __future__ import annotations

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.schema import Tokenizer

UNSPACED_SCRIPTS = "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan"
UNSPACED = "".join(rf"\p{{{script}}}" for script in UNSPACED_SCRIPTS.split()) + "\u30fc"
NGRAM_MARK = "#"  # starts each n-gram, and no word
LONG_WORD = 15  # letters. Such a word is likely to be several, run together.
FEW_WORDS = 2  # in a cell. So few say little unless they are taken apart, as a user name.
Tokens = tuple[np.ndarray, pa.Array]  # each token's row, and the tokens


def tokenize(texts: pa.Array, tokenizer: Tokenizer) -> Tokens:
    if tokenizer == "words":
        return _split(pc.utf8_lower(texts), r"[^\pL\pN]+")
    rows, words = _split(pc.utf8_lower(composed(texts)), r"[^\pL\pN\pM]+")

    lengths = pc.utf8_length(words).to_numpy()
    taken_apart = (lengths >= LONG_WORD) | (np.bincount(rows)[rows] <= FEW_WORDS)
    spaced = _runs((rows[taken_apart], words.filter(taken_apart)), rf"[\pN{UNSPACED}]+")
    foreign = ~pc.string_is_ascii(words).to_numpy(zero_copy_only=False)
    unspaced = _runs((rows[foreign], words.filter(foreign)), f"[^{UNSPACED}]+")
    parts = (rows, words), _ngrams(spaced, 3), _ngrams(unspaced, 1), _ngrams(unspaced, 2)
    all_rows, tokens = zip(*parts)
    return np.concatenate(all_rows), pa.concat_arrays(tokens)


def composed(texts: pa.Array) -> pa.Array:
    """In Unicode's form NFC, in which é is one character however it was typed."""
    foreign = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    normal = [unicodedata.normalize("NFC", text) for text in texts.filter(foreign).to_pylist()]
    return pc.replace_with_mask(texts, foreign, pa.array(normal, texts.type)) if normal else texts


def _split(texts: pa.Array, between: str) -> Tokens:
    lists = pc.split_pattern_regex(texts, between)
    pieces = pc.list_flatten(lists)
    kept = pc.not_equal(pieces, "")
    return pc.list_parent_indices(lists).filter(kept).to_numpy(), pieces.filter(kept)


def _runs(words: Tokens, between: str) -> Tokens:
    places, runs = _split(words[1], between)
    return words[0][places], runs


def _ngrams(words: Tokens, n: int) -> Tokens:
    """Every n characters in a row within a word, after `NGRAM_MARK`."""
    rows, texts = words
    owners = np.repeat(np.arange(len(texts)), pc.utf8_length(texts).to_numpy())
    size = pc.sum(pc.binary_length(texts), min_count=0).as_py()
    utf8 = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[:size]
    bounds = np.append(np.flatnonzero(utf8 & 0xC0 != 0x80), size)  # 10xxxxxx continues a character
    characters = pa.LargeStringArray.from_buffers(len(owners), *map(pa.py_buffer, (bounds, utf8)))
    firsts = np.flatnonzero(owners[: max(0, len(owners) - n + 1)] == owners[n - 1 :])
    mark, nothing = (pa.scalar(text, pa.large_string()) for text in (NGRAM_MARK, ""))
    pieces = (characters.take(firsts + offset) for offset in range(n))
    return rows[owners[firsts]], pc.binary_join_element_wise(mark, *pieces, nothing)
