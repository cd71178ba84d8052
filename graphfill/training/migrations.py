"""Runs of earlier formats, brought to the present one as they are opened. Nothing is rewritten."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

import numpy as np

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]

# Formats 1 and 2 gave every column the same fields. These are the ones that each kind now has,
# as its class in `features.types` documents them.
DISCRETE = ("cells", "density", "mean", "vocabulary", "frequencies")
QUANTITY = ("cells", "density", "mean", "shift", "scale", "bounds")
FIELDS = {
    **dict.fromkeys(["category", "set", "text"], DISCRETE),
    "number": (*QUANTITY, "knee", "average"),
    "vector": (*QUANTITY, "counts"),
}
PLATT_PARAMETERS = 8
# Weights that had other names. Those of a user's module, under `encoder.module`, keep theirs.
RENAMED = {
    r"^model\.own\.": "model.row_path.",
    r"\.own_trust$": ".row_blend_weight",
    r"\.trust$": ".blend_weight",
    r"^model\.sharpness$": "model.inverse_temperature",
    r"\.sharpness$": ".visit_exponent",
    r"\.project_own\.": ".project_self.",
    r"^model\.head\.judge\.": "model.head.hidden.",
    r"\.readers\.": ".poolings.",
    r"\.read_traits\.": ".project_structural.",
    r"\.read_structure\.": ".project_code.",
    r"\.roles$": ".film",
    r"^model\.encoder\.read\.": "model.encoder.project.",
    r"\.of_target$": ".att_dst",
    r"\.of_source$": ".att_src",
}


def migrate_run(fields: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    """The contents of `run.json` and `weights.safetensors`, as the present format has them."""
    if "facts" not in fields:
        return fields, arrays
    # `facts` was the model's metadata. `fits` has a row of calibration numbers for each target.
    facts, fits = fields["facts"], arrays["calibration"]
    migrated = {
        _renamed(name): array for name, array in arrays.items() if name.startswith("model.")
    }
    _drop_repeated_mlps(migrated)
    columns = []
    for index, stored in enumerate(facts["columns"]):
        columns.append({"column": stored["column"]})
        for name in FIELDS[stored["column"]["kind"]]:
            key = f"column{index}.{'shares' if name == 'frequencies' else name}"
            if key in arrays:
                migrated[f"column{index}.{name}"] = arrays[key]
            elif name in stored:
                columns[-1][name] = stored[name]

    targets = facts.get("targets", [])
    model = {
        "metadata": {
            "nodes": facts["nodes"],
            "digest": facts["digest"],
            "targets": targets,
            "uses_row_features": facts.get("own", False),
            "wide": facts.get("wide", []),
            "classes": facts.get("classes", []),
            "multilabel": facts.get("several", False),
        },
        "columns": columns,
        "calibrations": [
            _calibration(columns[target]["column"]["kind"], fit.tolist())
            for target, fit in zip(targets, fits)
        ],
        "link_calibration": _platt(fits.tolist()) if fields["config"]["task"] == "link" else None,
    }
    return fields | {"model": model}, migrated


def _renamed(name: str) -> str:
    if not name.startswith("model.encoder.module."):
        for old, new in RENAMED.items():
            name = re.sub(old, new, name)
    return name


def _drop_repeated_mlps(weights: Arrays) -> None:
    """SAT stored the MLPs that its columns share once for each column. The first copy stays."""
    copies = defaultdict(list)
    for name in weights:
        if found := re.match(r"model\.evidence\.(\d+)\.(attention|gate)\.", name):
            copies[int(found[1])].append(name)
    seen = set()
    for column in sorted(copies):
        content = b"".join(weights[name].tobytes() for name in sorted(copies[column]))
        for name in copies[column] if content in seen else []:
            del weights[name]
        seen.add(content)


def _calibration(kind: str, fit: list[float]) -> Json:
    """A row of numbers, as the named fields of the kind's calibration."""
    if kind == "vector":
        return {}
    if kind == "number":
        return {"low": fit[0], "high": fit[1], "shrinkage": fit[2], "residuals": fit[3:]}
    return _platt(fit) | {"has_unseen": any(fit[PLATT_PARAMETERS:])}


def _platt(fit: list[float]) -> Json:
    """The fields of `ops.platt.Platt`: three knots, four slopes and an intercept."""
    return {"knots": fit[:3], "slopes": fit[3:7], "intercept": fit[7]}
