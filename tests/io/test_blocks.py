"""Long text files, which are parsed a small block at a time."""

import pyarrow as pa
import pytest

from graphfill.io.tables.files import PIECE_BYTES
from graphfill.io.tables.text import BLOCK_BYTES, read_text
from graphfill.runtime.budget import Budget
from graphfill.runtime.files.location import Location


def pieces_of(file, cells):
    with file.open("w") as stream:
        stream.writelines(f"{row},{cell}\n" for row, cell in enumerate(cells))
    return read_text(Location.of(file), None, PIECE_BYTES, Budget(1 << 28, file.parent, None))


@pytest.mark.parametrize("before", [0, 2000])
def test_a_row_may_be_longer_than_a_block(tmp_path, before):
    cells = ["a" * 10_000] * before + ["b" * 3 * BLOCK_BYTES, "c"]
    table = pa.concat_tables(pieces_of(tmp_path / "nodes.csv", cells))
    assert table.column(1).to_pylist() == cells


def test_a_long_file_is_not_read_far_ahead(tmp_path):
    before, size = pa.total_allocated_bytes(), 20 * PIECE_BYTES
    pieces = pieces_of(tmp_path / "nodes.csv", ["a" * 4096] * (size // 4096))
    assert max(pa.total_allocated_bytes() for _ in pieces) - before < size / 2
    (tmp_path / "nodes.csv").unlink()
