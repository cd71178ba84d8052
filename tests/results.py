"""Small results, and a look at all that a folder holds."""

import pyarrow as pa
import pyarrow.csv

from tests.tables import shop

BASELINE = ["--model", "popular", "--device", "cpu"]


def generate(graph, seed=0):
    sizes = ["--nodes", 60, "--edges", 150, "--attributes", 4, "--missing", 0.3]
    return ["generate", graph, *sizes, "--seed", seed]


def put(file, content):
    file.parent.make_folder()
    file.fs.pipe_file(file.path, content)


def put_shop(folder):
    """Writes its tables as CSV, and returns the flags that name them."""
    edges, nodes = shop(40)
    for name, table in (("edges", edges), ("nodes", nodes.select([0, 1, 2]))):
        flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        pyarrow.csv.write_csv(table.select(flat), sink := pa.BufferOutputStream())
        put(folder / f"{name}.csv", sink.getvalue().to_pybytes())
    return ["--edges", folder / "edges.csv", "--nodes", folder / "nodes.csv"]


def contents(folder):
    """Each file's bytes, by its path in the folder."""
    paths = folder.fs.find(folder.path)
    return {path[len(folder.path) + 1 :]: folder.fs.cat_file(path) for path in paths}


def litter(folder):
    paths = folder.fs.find(folder.path, withdirs=True)
    return [path for path in paths if "/." in path.removeprefix(folder.path)]


def write_parts(target, values, overwrite=False):
    """As several workers do, without starting them: a part for each value."""
    from graphfill.io.export import table_output, write_table
    from graphfill.io.parts import part_of

    with table_output(target, overwrite, []) as output:
        output.parts_folder.make_folder()
        for rank, value in enumerate(values):
            table = pa.table({"value": [value] * 100})
            write_table(iter([table]), part_of(output.parts_folder, rank), "parquet")
        output.commit_parts()
