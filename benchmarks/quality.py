"""The quality tables: published figures, the papers' forms, the defaults and the baselines."""

from dataclasses import dataclass, field

from benchmarks.reporting import markdown
from benchmarks.runs import BLANKED, Lab, Trial, main, mean, spread, test_scores

# SAT: Chen et al., TPAMI 2022. SVGA: Yoo et al., KDD 2022. API-GNN: Zhou et al., WWW Journal 2022.
PUBLISHED_RECALL = {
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
}
PUBLISHED_RMSE = {
    "pubmed": {"SAT": (0.0165,), "SVGA": (0.0158,)},
    "coauthor_cs": {"SAT": (0.0820,), "SVGA": (0.0798,)},
}
PUBLISHED_ACCURACY = {
    "acm": {"API-GNN": (0.944,), "GAT": (0.911,)},
    "dblp": {"API-GNN": (0.933,), "GAT": (0.920,)},
    "facebook": {"API-GNN": (0.716,), "GAT": (0.689,)},
}
PUBLISHED_AUC = {
    "acm": {"API-GNN": (0.756,)},
    "dblp": {"API-GNN": (0.707,)},
    "facebook": {"API-GNN": (0.786,)},
    f"cora{BLANKED}": {"SAT (GAT)": (0.893,)},
    f"citeseer{BLANKED}": {"SAT (GAT)": (0.892,)},
    f"pubmed{BLANKED}": {"SAT (GAT)": (0.851,)},
}

COMPLETERS = {f"`{name}`": {"model": name} for name in ("popular", "neighbor-mean", "propagation")}
COMPLETERS |= {"**default**": {}}
PAPER_FORMS = {
    f"paper's form, {name.upper()}": {"preset": "paper", "encoder": name, "max_steps": 5000}
    for name in ("gcn", "gat")
}
CLASSIFY = {"task": "classify", "split": "0.8,0.1,0.1"}
LINK = {"task": "link", "split": "0.8,0.1,0.1", "max_steps": 300}
SAT_LINK = {"task": "link", "split": "0.6,0.2,0.2", "max_steps": 300, "model": "sat"}
CLASSIFIERS = {
    **{f"`{name}`": CLASSIFY | {"model": name} for name in ("mlp", "gcn", "sage", "sat")},
    "`gat`": CLASSIFY | {"model": "gat", "dropout": 0.1},  # its best on validation
    **{name.upper(): CLASSIFY | {"variant": name} for name in ("a-gnn", "t-gnn", "ap-gnn")},
    "**API-GNN**": CLASSIFY,
}
RANKING = ["recall@10", "recall@20", "recall@50", "ndcg@10", "ece"]
LINKING = ["auc", "ap", "mrr", "hits@10"]


@dataclass(frozen=True)
class Table:
    graphs: list[str]
    models: dict[str, dict]
    scores: list[str]
    published: dict[str, dict[str, tuple]] = field(default_factory=dict)
    seeds: dict[str, int] = field(default_factory=dict)  # for the models that get fewer

    def trials(self) -> list[Trial]:
        models = self.models.items()
        return [
            Trial(g, settings, self.seeds.get(name))
            for g in self.graphs
            for name, settings in models
        ]

    def measure(self, lab: Lab) -> str:
        results = iter(lab.measure(self.trials(), test_scores))
        rows = []
        for graph in self.graphs:
            for name, figures in self.published.get(graph, {}).items():
                blanks = [""] * (len(self.scores) + 2 - len(figures))
                rows.append([graph, f"{name}, published", *(f"{x:.4f}" for x in figures), *blanks])
            for name, seeds in zip(self.models, results):
                rows.append([graph, name, *self._cells(seeds), mean(seeds, "seconds", 0)])
            if "auc" in self.scores:  # on the same pairs as the last model
                rows.append([graph, "common neighbours", *self._cells(seeds, "baseline "), ""])
        return markdown(["graph", "model", *self.scores, "seeds", "seconds"], rows, words=2)

    def _cells(self, seeds: list[dict[str, float]], prefix: str = "") -> list:
        first, *rest = (prefix + score for score in self.scores)
        return [spread(seeds, first), *(mean(seeds, score) for score in rest), len(seeds)]


TABLES = {
    "citations": Table(
        ["cora", "citeseer"],
        PAPER_FORMS | COMPLETERS,
        RANKING,
        PUBLISHED_RECALL,
        dict.fromkeys(PAPER_FORMS, 2),
    ),
    "products": Table(["amazon_computers", "amazon_photo"], COMPLETERS, RANKING, PUBLISHED_RECALL),
    "others": Table(["steam_60pct_edges", "twitter", "facebook", "deezer"], COMPLETERS, RANKING),
    "real": Table(["pubmed", "coauthor_cs"], COMPLETERS, ["rmse"], PUBLISHED_RMSE),
    "classify": Table(["acm", "dblp", "facebook"], CLASSIFIERS, ["accuracy"], PUBLISHED_ACCURACY),
    "link": Table(
        ["acm", "dblp", "facebook"],
        {"paper's form": LINK | {"preset": "paper"}, "**API-GNN**": LINK},
        LINKING,
        PUBLISHED_AUC,
        {"paper's form": 1, "**API-GNN**": 2},
    ),
    "sat_link": Table(
        [graph + BLANKED for graph in ("cora", "citeseer", "pubmed")],
        {"**SAT**": SAT_LINK},
        LINKING,
        PUBLISHED_AUC,
    ),
}

if __name__ == "__main__":
    main(__doc__, {name: table.measure for name, table in TABLES.items()})
