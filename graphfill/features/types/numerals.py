"""Numbers in text, as spreadsheets format them: 1.234,5, 1'234.5, (0.50) and 0.50-."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from graphfill.runtime.arrow import all_match, any_match, is_text

# Apostrophes, and spaces that do not break. Plain spaces also group a telephone number's digits.
GROUP_MARKS = "'\u2019\u00a0\u202f"
_WHOLE = r"(0|[1-9]\d{0,14})"  # with a leading zero, (030) is a code
_GROUPED = rf"[1-9]\d{{0,2}}([{GROUP_MARKS}]\d{{3}})+"
_COMMA_GROUPED = rf"[1-9]\d{{0,2}}([.\pZ{GROUP_MARKS}]\d{{3}})+"
MINUS = "\u2212"  # the typographic one
_UNSIGNED = rf"(({_WHOLE}|{_GROUPED})(\.\d*)?|\.\d+)"
# A number that has such marks or signs, and so is no `NUMBER`. A trailing minus counts only after
# decimals, since 2- may be a grade.
FORMATTED_NUMBER = (
    rf"^\s*([-+]?{_GROUPED}(\.\d*)?|\(\s*{_UNSIGNED}\s*\)|{MINUS}{_UNSIGNED}([eE][-+]?\d+)?"
    rf"|({_WHOLE}|{_GROUPED})\.\d+-)\s*$"
)
COMMA_NUMBER = (
    rf"^\s*([-+{MINUS}]?(\d+|{_COMMA_GROUPED})(,\d+)?([eE][-+]?\d+)?"
    rf"|\(\s*({_WHOLE}|{_COMMA_GROUPED})(,\d+)?\s*\)|({_WHOLE}|{_COMMA_GROUPED}),\d+-)\s*$"
)
IN_PARENTHESES = r"^\s*\(\s*(.*?)\s*\)\s*$"
_NEGATED = rf"{IN_PARENTHESES}|^\s*{MINUS}(.*)$|^\s*(.*)-\s*$"


def plain_numbers(decimal_commas: bool, texts: pa.Array) -> pa.Array:
    """Each number as Arrow reads it: -1234.5. Other cells stay no numbers."""
    if not is_text(texts.type):
        return texts
    if decimal_commas:
        texts = pc.replace_substring(pc.replace_substring_regex(texts, r"[.\pZ]", ""), ",", ".")
    formatted = pc.match_substring_regex(texts, FORMATTED_NUMBER)
    if not pc.any(formatted).as_py():
        return texts
    ungrouped = pc.replace_substring_regex(texts, f"[{GROUP_MARKS}]", "")
    return pc.if_else(formatted, pc.replace_substring_regex(ungrouped, _NEGATED, r"-\1\2\3"), texts)


def negates_in_parentheses(texts: pa.ChunkedArray) -> bool:
    return (
        is_text(texts.type) and any_match(texts, IN_PARENTHESES) and not any_match(texts, r"^\s*-")
    )


def are_numbered_labels(texts: pa.ChunkedArray) -> bool:
    """Whether all cells are as (1) or (1999), which are seldom meant to be negative."""
    return all_match(texts, r"^\s*\(\s*\d+\s*\)\s*$")
