"""The label of `--task classify`: a category, or a set for several labels a node."""

from __future__ import annotations

import re

import numpy as np

from graphfill.errors import InputError
from graphfill.features.types.category import Category
from graphfill.features.types.sets import Set
from graphfill.features.types.source import SourceColumn
from graphfill.features.types.vector import Vector
from graphfill.runtime.arrow import NUMBER
from graphfill.runtime.sparse import Sparse
from graphfill.store.columns import Attribute, Cells

FEW_CLASSES = 20  # so that half stars are classes


def parse_label(source: SourceColumn) -> Attribute:
    if Vector.recognizes(source):
        cells = Vector.parse(source).cells
        matrix = np.asarray(cells.matrix)
        if matrix.shape[1] > 1 and np.isin(matrix, (0, 1)).all():  # a 1 for each of its classes
            rows, classes = matrix.nonzero()
            ones = Cells(cells.known, Sparse.from_entries(rows, classes, len(matrix)))
            return Attribute.of(source.name, Set.kind, ones, [*map(str, range(matrix.shape[1]))])
    if Set.recognizes(source):
        return Set.parse(source)

    name, label = source.name, Category.parse(source)
    numbers = {float(word) for word in label.vocabulary if re.match(NUMBER, word)}
    advice = f"If these really are its classes, add --kind '{name}=category'."
    if len(numbers) > FEW_CLASSES and any(number % 1 for number in numbers):
        raise InputError(f"The label {name!r} holds fractions, and not classes. {advice}")
    if {-1, 0} <= numbers:
        raise InputError(f"The label {name!r} holds -1, which often means none: blank it. {advice}")
    return label
