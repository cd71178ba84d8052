"""The API-GNN paper's analyses, on ACM: smoothness by depth, and sensitivity to the settings."""

from benchmarks.quality import CLASSIFY
from benchmarks.runs import Lab, main, sweep

API_GNN = {"API-GNN": CLASSIFY}


def depths(lab: Lab) -> str:
    cases = {str(depth): {"fanout": ",".join(["5"] * depth)} for depth in (1, 2, 4, 6)}
    forms = API_GNN | {f"`{name}`": CLASSIFY | {"model": name} for name in ("gcn", "gat")}
    return "\n".join(
        sweep(lab, "acm", f"{score} by depth", cases, forms, score) for score in ("smv", "accuracy")
    )


def widths(lab: Lab) -> str:
    cases = {str(width): {"hidden": width} for width in (8, 16, 32, 64, 128)}
    return sweep(lab, "acm", "width", cases, API_GNN, "accuracy")


def loss_weights(lab: Lab) -> str:
    tables = []
    for term in ("supervised", "auto", "reg"):
        cases = {str(weight): {f"{term}_weight": weight} for weight in (0.01, 0.3, 10)}
        tables.append(sweep(lab, "acm", f"`--{term}-weight`", cases, API_GNN, "accuracy"))
    return "\n".join(tables)


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (depths, widths, loss_weights)})
