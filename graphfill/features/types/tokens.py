"""From text to tokens: its words, and character n-grams where spaces do not set words apart."""

from __future__ import annotations

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphfill.runtime.jit import kernel
from graphfill.schema import Tokenizer

UNSPACED_SCRIPTS = "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan"
UNSPACED = "".join(rf"\p{{{script}}}" for script in UNSPACED_SCRIPTS.split()) + "\u30fc"
NGRAM_MARK = "#"  # starts each n-gram, and no word
LONG_WORD = 15  # letters. Such a word is likely to be several, run together.
FEW_WORDS = 2  # in a cell. So few say little unless they are taken apart, as a user name.
# For each byte of UTF-8: whether it is an ASCII letter or digit, or a part of any other character.
MAY_BE_IN_WORD = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
Tokens = tuple[np.ndarray, pa.Array]  # each token's row, and the tokens


def tokenize(texts: pa.Array, tokenizer: Tokenizer) -> Tokens:
    if tokenizer == "words":
        return _words(texts, r"[^\pL\pN]+")
    rows, words = _words(composed(texts), r"[^\pL\pN\pM]+")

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


def _words(texts: pa.LargeStringArray, between: str) -> Tokens:
    """In lower case. The pattern is slow, so it gets only the words that are not all ASCII."""
    is_ascii = pc.all(pc.string_is_ascii(texts), min_count=0).as_py()
    texts = (pc.ascii_lower if is_ascii else pc.utf8_lower)(texts).fill_null("")
    _, bounds, utf8 = texts.buffers()
    bounds = np.frombuffer(bounds, np.int64)[texts.offset :][: len(texts) + 1]
    utf8 = np.frombuffer(utf8 or b"", np.uint8)
    bounds.flags.writeable = utf8.flags.writeable = False  # one compiled form serves all
    rows, *buffers = _split_at_ascii(bounds, utf8, MAY_BE_IN_WORD)
    words = pa.LargeStringArray.from_buffers(len(rows), *map(pa.py_buffer, buffers))
    if is_ascii:
        return rows, words
    plain = pc.string_is_ascii(words).to_numpy(zero_copy_only=False)
    more_rows, more = _runs((rows[~plain], words.filter(~plain)), between)
    return np.concatenate([rows[plain], more_rows]), pa.concat_arrays([words.filter(plain), more])


@kernel
def _split_at_ascii(
    bounds: np.ndarray, utf8: np.ndarray, in_word: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run of bytes that are `in_word`: its row, and the runs' bounds and bytes."""
    size = bounds[-1] - bounds[0]
    most = (size + len(bounds)) // 2 + 1
    rows, starts = np.empty(most, np.int64), np.empty(most, np.int64)
    kept = np.empty(size, np.uint8)
    count = length = np.uint64(0)
    for row in range(len(bounds) - 1):
        first, was_inside = count, False
        # Every byte is written, and then kept or not, since a branch on it cannot be predicted.
        for position in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            byte = utf8[position]
            inside = in_word[byte]
            starts[count], kept[length] = length, byte
            count += np.uint64(inside > was_inside)
            length += np.uint64(inside)
            was_inside = inside
        rows[first:count] = row
    starts[count] = length
    return rows[:count], starts[: count + np.uint64(1)], kept[:length]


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
