import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import graphfill
from graphfill import Graph, InputError
from tests.tasks.test_valid_values import BLANK, BRIEF, GROUP, ROWS, edges, frame

PAIR = pa.table({"a": [0], "b": [1]})
QUICK = {"model": "neighbor-mean", "split": "1,0,0"}


def attribute(values, **options):
    nodes = pa.table({"id": range(len(values)), "at": values})
    return Graph.from_tables(PAIR, nodes, **options).stored.attribute(0)


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        ("2024-06-13", 0),
        ("2024/6/13", 0),
        ("13.06.2024 06:00", 6),
        ("6/13/2024", 0),
        ("13/06/2024", 0),
        ("13-Jun-2024", 0),
        ("06/13/2024 01:30 PM", 13.5),
        ("06/13/2024 12:00:00 AM", 0),
        ("20240613", 0),
        (20240613, 0),
        ("2024-06-13T06:00:00.000Z", 6),
        ("2024-06-13 11:30:00+05:30", 6),
        ("2024-06-12 20:30:00-0330", 0),
        (datetime.date(2024, 6, 13), 0),
        (pd.Timestamp("2024-06-13 08:00", tz="Europe/Paris"), 6),
    ],
    ids=str,
)
def test_a_time_is_read_in_any_spelling_and_filled_in_the_same(cell, hours):
    found = attribute([cell, None])
    assert (found.column.kind, found.cells.matrix[0, 0]) == ("timestamp", 19887 + hours / 24)
    filled = graphfill.fill(PAIR, pa.table({"id": [0, 1], "at": [cell, None]}), **QUICK).table
    padded = {"2024/6/13": "2024/06/13", "6/13/2024": "06/13/2024"}
    assert filled["at"].to_pylist() == [cell, padded.get(cell, cell)]


@pytest.mark.parametrize("cell", ["01/02/2024", "1.2.3", "2024-02-30", "June 13, 2024"])
def test_a_doubtful_date_is_not_guessed(cell, caplog):
    assert attribute([cell, cell]).column.kind == "category"
    assert (repr(cell) in caplog.text) == (cell != "1.2.3")
    with pytest.raises(InputError, match="cannot be read as a timestamp"):
        attribute([cell, cell], kind="at=timestamp")


def test_dates_are_filled_with_intervals_and_a_far_one_is_named(tmp_path, caplog):
    days = 400 * GROUP + np.random.default_rng(0).integers(100, size=ROWS)
    dates = (np.datetime64("2020-01-01") + days).astype(str)
    dates[np.argmin(BLANK)] = "9999-12-31"
    filled = graphfill.fill(edges(), frame(added=dates), run=tmp_path, **BRIEF)
    assert "--na=9999-12-31" in caplog.text
    errors = filled.table["added"].to_numpy("datetime64[D]") - dates.astype("datetime64[D]")
    assert np.abs(errors.astype(int)).max() < 150
    assert 15 < filled.run.metrics["test"]["rmse"] < 60

    rows = filled.run.predict()
    assert rows["value"].to_pylist() == filled.table["added"][BLANK].tolist()
    truths = pa.array(dates[BLANK])
    inside = pc.and_(pc.less_equal(rows["earliest"], truths), pc.less_equal(truths, rows["latest"]))
    assert pc.mean(inside).as_py() > 0.75


def test_the_day_of_the_week_is_an_input():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        np.random.default_rng(0).integers(2000, size=ROWS), "D"
    )
    weekend = np.where(dates.day_of_week >= 5, "yes", "no")
    nodes = frame(weekend=weekend).assign(at=dates)
    filled = graphfill.fill(edges(within=False), nodes, **BRIEF | {"max_steps": 100}).table
    assert (filled["weekend"] == weekend)[BLANK].mean() > 0.95


@pytest.mark.parametrize("sentinel", ["9999-12-31", "0001-01-01", "1900-01-01", "1970-01-01"])
def test_a_common_sentinel_date_spoils_no_fill(sentinel, caplog):
    dates = (np.datetime64("2020-01-01") + 3 * np.arange(ROWS)).astype(str)
    dates[::3] = sentinel
    filled = graphfill.fill(edges(), frame(until=dates), **QUICK).table["until"][BLANK]
    assert filled.between("2020", "2024").all() and f"--na={sentinel}" in caplog.text


def test_mysqls_zero_date_is_a_blank():
    assert attribute(["2024-06-13", "0000-00-00"]).cells.known.tolist() == [True, False]


def test_local_midnights_stay_midnights_across_summer_time():
    dates = pd.date_range("2021-01-01", periods=ROWS, tz="America/New_York")
    filled = graphfill.fill(edges(), frame(at=dates), **QUICK).table["at"]
    assert (filled.dt.hour == 0).all()
    filled = graphfill.fill(edges(), frame(at=dates.astype(str)), **QUICK).table["at"]
    assert filled.str.contains(" 00:00:00").all()
