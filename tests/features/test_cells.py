"""Cells as databases, data frames and spreadsheets write them."""

import csv
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphfill import Graph, InputError
from graphfill.features.types.lists import as_postgres_arrays, parse_lists
from graphfill.features.types.number import Number
from graphfill.features.types.outliers import fences
from graphfill.features.types.tokens import tokenize
from graphfill.runtime.budget import Budget

EDGES = pa.table({"a": ["n0"], "b": ["n1"]})


@pytest.fixture
def column(tmp_path):
    """The attribute that these cells of a text file become."""

    def read(cells, name="c", delimiter=",", **options):
        with (file := tmp_path / "nodes.csv").open("w", newline="") as stream:
            rows = [("id", name), *((f"n{row}", cell) for row, cell in enumerate(cells))]
            csv.writer(stream, delimiter=delimiter).writerows(rows)
        return Graph.from_tables(EDGES, file, **options).stored.attribute(0)

    return read


def typed(values, name="c", **options):
    nodes = pa.table({"id": [f"n{row}" for row in range(len(values))], name: values})
    return Graph.from_tables(EDGES, nodes, **options).stored.attribute(0)


def values_of(attribute):
    matrix, names = attribute.cells.matrix, np.array(attribute.vocabulary)
    rows = (
        [names[matrix[np.array([row])].indices].tolist() for row in range(len(matrix))]
        if attribute.column.sparse
        else matrix.tolist()
    )
    return [row if known else None for row, known in zip(rows, attribute.cells.known)]


@pytest.mark.parametrize(
    "cells",
    [
        ["['a', 'b c']", "[]", "", "['d']"],
        ['["a","b c"]', "[]", "null", '["d", null]'],
        ["['a' 'b c']", "[]", "nan", "['d']"],
        ["[np.str_('a'), np.str_('b c')]", "[]", "None", "['d', nan]"],
        ["array(['a', 'b c'], dtype=object)", "array([], dtype=object)", "", "array(['d'])"],
        ["{'a', 'b c'}", "set()", "<NA>", "{'d'}"],
        ["('a', 'b c')", "()", "NaN", "('d',)"],
        ['{a,"b c"}', "{}", "\\N", "{d,NULL}"],
        ["[a, b c]", "[]", "NULL", "[d, null]"],
        ["WrappedArray(a, b c)", "WrappedArray()", "", "WrappedArray(d)"],
    ],
    ids=lambda cells: cells[0],
)
def test_sets_in_any_spelling(column, cells):
    assert values_of(column(cells)) == [["a", "b c"], [], None, ["d"]]


@pytest.mark.parametrize(
    "cells",
    [["[0.5 1. ]", "[-2.e-01\n  3.e+00]", "[nan nan]"], ["{0.5,1}", "{-0.2,3}", "\\N"]],
    ids=["numpy", "Postgres"],
)
def test_vectors_in_any_spelling(column, cells):
    assert values_of(column(cells)) == [[0.5, 1], [pytest.approx(-0.2), 3], None]


@pytest.mark.parametrize("cell", ["[1. 2. ... 8. 9.]", "[[1, 2], [3, 4]]"])
def test_lists_that_cannot_be_read_are_refused(column, cell):
    with pytest.raises(InputError, match="has brackets"):
        column([cell, cell])


@pytest.mark.parametrize("cell", ['{"a": 1, "b": 2}', "{3f2504e0-4f89-11d3-9a0c-0305e82c3301}"])
def test_other_text_in_braces_is_no_list(column, cell):
    assert values_of(column([cell, cell])) == [[cell], [cell]]


@given(st.lists(st.text("ab ,'\"\\{}é", min_size=1).map("x{}x".format), max_size=4))
def test_postgres_arrays_are_read_as_they_are_written(items):
    cells = as_postgres_arrays(pa.array([items, ["a", "NULL"]]))
    assert parse_lists("c", pa.chunked_array([cells]), "", False, Budget.of()).to_pylist() == [
        items,
        ["a", "NULL"],
    ]


@pytest.mark.parametrize("null", ["NaN", "nan", "NA", "N/A", "#N/A", "NULL", "\\N", "None", "<NA>"])
def test_nulls_among_numbers_are_blanks(column, null):
    assert values_of(column(["1.5", null, "", "2"])) == [[1.5], None, None, [2]]


def test_among_words_only_sure_nulls_are_blanks(column):
    cells = ["NA", "None", "\\N", "NULL", "nan"]
    assert values_of(column(cells)) == [["NA"], ["None"], None, None, None]
    assert values_of(column([*cells, ""]))[4] == ["nan"]
    assert values_of(column(cells, na="NA"))[:4] == [None, ["None"], ["\\N"], ["NULL"]]


def test_na_marks_numbers_of_any_type(column):
    with pytest.raises(InputError, match="row 2 holds inf"):
        typed([1.5, np.inf])
    assert values_of(typed([1.5, np.inf, -np.inf], na=["inf", "-inf"])) == [[1.5], None, None]
    assert values_of(typed([1, -999], na="-999")) == [[1], None]
    assert values_of(typed(np.float32([1, -99.9]), na="-99.9")) == [[1], None]
    assert values_of(column(["1.0", "-999.0"], na="-999")) == [[1], None]


def test_decimal_commas_are_numbers_only_among_semicolons(column):
    cells = ["1,5", "-2", "1.234,25", "2 000,75", ""]
    assert values_of(column(cells, delimiter=";")) == [[1.5], [-2], [1234.25], [2000.75], None]
    with pytest.raises(InputError, match="numbers spelled like '1,5'"):
        column(["1,5", "2,25"])


def test_points_beside_decimal_commas_are_asked_about(tmp_path):
    (file := tmp_path / "nodes.csv").write_text("id;price;km\nn0;1,5;12.000\nn1;2;900\n")
    with pytest.raises(InputError, match=r"'km' holds '12.000'.*thousands"):
        Graph.from_tables(EDGES, file)


def test_unicode_forms_are_one_value_and_cases_get_a_notice(caplog):
    forms = [unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD")]
    assert typed(forms).vocabulary == forms[:1] and not caplog.text
    assert typed([[forms[1]], forms]).vocabulary == forms[:1]
    assert len(typed(["Bern", "bern"]).vocabulary) == 2
    assert "only in case, such as 'Bern' and 'bern'" in caplog.text


@pytest.mark.parametrize("values", [[3, 1, 2], [0.5, 1.5, 2.5], ["1", "2", "3"]], ids=str)
def test_a_categorical_stays_a_category(values):
    assert typed(pa.array(pd.Categorical(values))).column.kind == "category"


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("c", [10115, 20095, 80331, 50667], "category"),
        ("zip", [10001.0, 10002.0, 10003.0], "category"),
        ("storeId", [1, 2, 3], "category"),
        ("year", [1999, 2004, 2021], "number"),
        ("salary", [30000, 45000, 90000], "number"),
        ("lines_of_code", [1, 20, 3000], "number"),
        ("paid", [1, 2, 3], "number"),
    ],
)
def test_codes_are_told_from_quantities(name, values, kind):
    assert typed(values * 10, name).column.kind == kind


@pytest.mark.parametrize(
    ("texts", "common"),
    [
        (["新款蓝色电脑", "二手电脑包"], "#电脑"),
        (["あかいノートパソコン", "中古パソコン"], "#パソ"),
        (["เสื้อสีแดง", "ขายเสื้อผ้า"], "#สื"),
        (["नई किताब है", "पुरानी किताब थी"], "किताब"),
        (["redcottonshirt", "blueshirt"], "#hir"),
    ],
)
def test_texts_that_share_a_word_share_a_token(texts, common):
    rows, tokens = tokenize(pa.array(texts, pa.large_string()), "ngrams")
    assert sorted(rows[np.array(tokens.to_pylist()) == common]) == [0, 1]


@pytest.mark.parametrize(
    "wild",
    [
        [-999] * 60,
        [-9999] * 400,
        [99999999],
        [-999] * 9 + [1e9, 1e12],
        [999] * 40,
        [997, 998, 999] * 15,
        [65535] * 20,
    ],
    ids=len,
)
def test_wild_values_lie_outside_the_fences(wild):
    usual = np.random.default_rng(0).integers(20, 61, 300)
    low, high = fences(np.concatenate([usual, wild]), Number.is_sentinel)
    assert low < 20 and high > 60 and not any(low <= value <= high for value in wild)


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_and_many_zeros_are_not_wild(seed):
    rng = np.random.default_rng(seed)
    for values in (
        rng.lognormal(0, 2, 2000),
        rng.normal(5e4, 500, 500) * (rng.random(500) < 0.92),
        rng.lognormal(3, 1, 500) * (rng.random(500) < 0.05),
        rng.choice([9, 19, 49, 99], 500),
        1.0 * (rng.random(500) < 0.01),
    ):
        low, high = fences(values, Number.is_sentinel)
        assert low <= values.min() and values.max() <= high


def test_labels_in_brackets_are_not_lists(column):
    assert column(["[deleted]", "[18-25]", ""]).vocabulary == ["[18-25]", "[deleted]"]


def test_phone_numbers_keep_their_plus(column):
    assert column(["+4930123456", "+4930123457"]).column.kind == "category"


def test_points_that_may_mark_thousands_are_refused_among_semicolons(column):
    cells = ["700", "2.037", "1.500", "12.000", "3.141", "9.999"]
    with pytest.raises(InputError, match="mark thousands"):
        column(cells, delimiter=";")
    assert column(cells).column.kind == "number"


def test_null_beside_empty_cells_is_named_and_can_be_kept(column, caplog):
    assert values_of(column(["SMITH", "NULL", ""])) == [["SMITH"], None, None]
    assert "add --na ''" in caplog.text
    assert values_of(column(["SMITH", "NULL", ""], na="")) == [["SMITH"], ["NULL"], None]


def test_a_spreadsheets_empty_last_columns_are_dropped(tmp_path):
    (file := tmp_path / "nodes.csv").write_text("id;c;;\nn0;a;;\nn1;b;;\n")
    assert [column.name for column in Graph.from_tables(EDGES, file).stored.manifest.columns] == [
        "c"
    ]
