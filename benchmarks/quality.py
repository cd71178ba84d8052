"""The quality tables: published figures, SAT in the paper's form and by default, and baselines."""

from benchmarks.reporting import markdown
from benchmarks.runs import Lab, Trial, mean, spread, test_scores

# Recall@10, 20 and 50, or RMSE. SAT: Chen et al., TPAMI 2022. SVGA: Yoo et al., KDD 2022.
PUBLISHED = {
    "cora": {
        "SAT (GCN)": (0.1508, 0.2182, 0.3429),
        "SAT (GAT)": (0.1653, 0.2345, 0.3612),
        "SVGA": (0.1718, 0.2486, 0.3814),
    },
    "citeseer": {
        "SAT (GCN)": (0.0764, 0.1280, 0.2377),
        "SAT (GAT)": (0.0811, 0.1349, 0.2431),
        "SVGA": (0.0943, 0.1539, 0.2782),
    },
    "amazon_computers": {
        "SAT (GCN)": (0.0391, 0.0703, 0.1514),
        "SAT (GAT)": (0.0421, 0.0746, 0.1577),
        "SVGA": (0.0437, 0.0769, 0.1602),
    },
    "amazon_photo": {
        "SAT (GCN)": (0.0410, 0.0743, 0.1597),
        "SAT (GAT)": (0.0427, 0.0765, 0.1635),
        "SVGA": (0.0446, 0.0798, 0.1670),
    },
    "pubmed": {"SAT": (0.0165,), "SVGA": (0.0158,)},
    "coauthor_cs": {"SAT": (0.0820,), "SVGA": (0.0798,)},
}
BASELINES = {f"`{name}`": {"model": name} for name in ("popular", "neighbor-mean", "propagation")}
PAPER_FORMS = {
    f"paper's form, {name.upper()}": {"preset": "paper", "encoder": name, "max_steps": 5000}
    for name in ("gcn", "gat")
}
DEFAULT = {"**default**": {}}
RANKING = ["recall@10", "recall@20", "recall@50", "ndcg@10", "ece"]
PARTS = {
    "sets": (
        ["cora", "citeseer", "amazon_computers", "amazon_photo"],
        PAPER_FORMS | BASELINES | DEFAULT,
        RANKING,
    ),
    "others": (
        ["steam_60pct_edges", "twitter", "facebook", "deezer"],
        BASELINES | DEFAULT,
        RANKING,
    ),
    "real": (["pubmed", "coauthor_cs"], BASELINES | DEFAULT, ["rmse"]),
}


def table(lab: Lab, graphs: list[str], models: dict[str, dict], scores: list[str]) -> str:
    trials = [
        Trial(graph, settings, seeds=2 if name in PAPER_FORMS else None)
        for graph in graphs
        for name, settings in models.items()
    ]
    results, rows = iter(lab.measure(trials, test_scores)), []
    for graph in graphs:
        for name, figures in PUBLISHED.get(graph, {}).items():
            blanks = [""] * (len(scores) + 1 - len(figures))
            rows.append([graph, f"{name}, published", *(f"{x:.4f}" for x in figures), *blanks])
        for name, seeds in zip(models, results):
            rest = [mean(seeds, score) for score in scores[1:]]
            rows.append([graph, name, spread(seeds, scores[0]), *rest, mean(seeds, "seconds", 0)])
    return markdown(["graph", "model", *scores, "seconds"], rows, words=2)


if __name__ == "__main__":
    lab = Lab.from_arguments(__doc__, PARTS)
    print(lab.hardware())
    for part in lab.only:
        print(table(lab, *PARTS[part]), flush=True)
