"""The SAT paper's other evaluations, and recall on nodes that training never saw."""

import numpy as np
import torch
import torch.nn.functional as F

import graphfill
from benchmarks.quality import PAPER_FORMS, SAT_LINK
from benchmarks.reporting import markdown
from benchmarks.runs import BLANKED, Lab, Trial, graph_of, main, mean, spread, sweep

PAPER = PAPER_FORMS["paper's form, GCN"]
FORMS = {"paper's form, GCN": PAPER, "default": {}}
SHORT = {"paper's form, GCN": PAPER | {"max_steps": 2000}, "default": {}}


def ablations(lab: Lab) -> str:
    cases = {f"no {term}": {f"{term}_weight": 0} for term in ("self", "cross", "adversary")}
    return sweep(lab, "cora", "terms", {"all": {}} | cases, SHORT, "recall@10")


def cross_weights(lab: Lab) -> str:
    cases = {"1": {"cross_weight": 1}, "10": {}, "100": {"cross_weight": 100}}
    name = "paper's form, GCN"
    return sweep(lab, "cora", "λc", cases, {name: SHORT[name]}, "recall@10")


def observed_shares(lab: Lab) -> str:
    cases = {f"{share:.0%}": {"split": f"{share},0.1,0.5"} for share in (0.04, 0.16)}
    forms = SHORT | {"`propagation`": {"model": "propagation"}}
    return sweep(lab, "cora", "nodes observed", cases | {"40%": {}}, forms, "recall@10")


def observed_links(lab: Lab) -> str:
    cases = {f"{share:.0%}": {"split": f"{share},0.2,0.2"} for share in (0.15, 0.3, 0.6)}
    forms = {
        "default": SAT_LINK,
        "paper's form, GAT": SAT_LINK | {"preset": "paper", "encoder": "gat"},
    }
    return sweep(lab, f"cora{BLANKED}", "links observed", cases, forms, "auc")


def discrepancies(lab: Lab) -> str:
    history = lab.run(Trial("cora", PAPER), seed=0).history
    names = [name for name in history[0]["validation"] if name.startswith("mmd")]
    entries = [history[round(share * (len(history) - 1))] for share in (0, 0.1, 0.25, 0.5, 1)]
    rows = [[f"`{name}`", *(f"{e['validation'][name]:.3f}" for e in entries)] for name in names]
    return markdown(["step", *(entry["step"] for entry in entries)], rows)


def accuracy(x: torch.Tensor, labels: torch.Tensor, smooth: torch.Tensor | None) -> float:
    """Five-fold accuracy of a two-layer MLP, or GCN. An eighth of the rest picks the epoch."""
    torch.manual_seed(0)
    x = x if smooth is None else smooth @ x
    x, folds, scores = (x - x.mean(0)) / x.std(0).mean(), torch.randperm(len(x)).chunk(5), []
    for fold, test in enumerate(folds):
        rest = torch.cat(folds[:fold] + folds[fold + 1 :])
        validation, train = rest[: len(rest) // 8], rest[len(rest) // 8 :]
        first = torch.nn.Linear(x.shape[1], 64, device=x.device)
        second = torch.nn.Linear(64, int(labels.max()) + 1, device=x.device)
        optimizer = torch.optim.Adam(
            [*first.parameters(), *second.parameters()], 0.003, weight_decay=5e-4
        )
        best = (0.0, 0.0)
        for _ in range(100):
            hidden = first(x).relu()
            outputs = [second(h) for h in (F.dropout(hidden), hidden.detach())]
            noisy, clean = outputs if smooth is None else (smooth @ out for out in outputs)
            right = (clean.argmax(1) == labels).float()
            if right[validation].mean() > best[0]:
                best = float(right[validation].mean()), float(right[test].mean())
            optimizer.zero_grad()
            F.cross_entropy(noisy[train], labels[train]).backward()
            optimizer.step()
        scores.append(best[1])
    return float(np.mean(scores))


def restored_accuracy(lab: Lab, trial: Trial, seed: int) -> dict[str, float]:
    """As in the paper: on the test nodes, and for the GCN on the edges among them."""
    adjacency, attributes, labels = lab.arrays(trial.graph)
    ids, columns = lab.run(trial, seed).restore("test", lab.device)
    nodes = ids.cast("int64").to_numpy()
    links = adjacency[nodes][:, nodes].toarray() + np.eye(len(nodes))
    smooth = links / np.sqrt(np.outer(links.sum(1), links.sum(1)))
    restored, true, smooth = (
        torch.tensor(array, dtype=torch.float32, device=lab.device)
        for array in (columns["attributes"], attributes[nodes].toarray(), smooth)
    )
    labels = torch.tensor(labels[nodes], device=lab.device).long()
    inputs = {"": restored} | ({} if trial.settings else {"true ": true})
    return {
        prefix + name: accuracy(x, labels, matrix)
        for prefix, x in inputs.items()
        for name, matrix in (("MLP", None), ("GCN", smooth))
    }


def classification(lab: Lab) -> str:
    graphs = ("cora", "citeseer")
    forms = {"`neighbor-mean`": {"model": "neighbor-mean"}} | FORMS
    trials = [Trial(graph, form, 2) for form in forms.values() for graph in graphs]
    results = lab.measure(trials, restored_accuracy)
    rows = [["SAT (GCN), published", 0.764, 0.833, 0.601, "0.660"]]
    lines = [(name, "", 2 * place) for place, name in enumerate(forms)]
    for name, prefix, start in [*lines, ("true attributes", "true ", lines[-1][2])]:
        pairs = (
            (seeds, prefix + net) for seeds in results[start : start + 2] for net in ("MLP", "GCN")
        )
        rows.append([name, *(mean(seeds, score, 3) for seeds, score in pairs)])
    return markdown(
        ["attributes", *(f"{g}, {net}" for g in graphs for net in ("MLP", "GCN"))], rows
    )


def newcomer_recall(lab: Lab, trial: Trial, seed: int) -> dict[str, float]:
    """Half the nodes are blank. A tenth of all are also absent while training."""
    adjacency, attributes, _ = lab.arrays(trial.graph)
    order = np.random.default_rng(seed).permutation(attributes.shape[0])
    adjacency = adjacency[order][:, order]
    attributes = attributes[order]
    blank, new = len(order) // 2, len(order) * 9 // 10  # where each group starts

    def graph(nodes: int) -> graphfill.Graph:
        return graph_of(adjacency[:nodes, :nodes], attributes[:nodes], np.arange(nodes) < blank)

    def recalls(trained_on: graphfill.Graph) -> np.ndarray:
        run = graphfill.train(
            trained_on, split="0.8,0.2,0", seed=seed, device=lab.device, progress=False
        )
        table = run.predict(graph=whole, device=lab.device)
        ids, values = (table[name].cast("int64").to_numpy() for name in ("id", "value"))
        sizes = np.diff(attributes.indptr)
        return np.bincount(ids, attributes[ids, values], len(order)) / np.where(
            sizes, sizes, np.nan
        )

    whole = graph(len(order))
    without, control = recalls(graph(new)), recalls(whole)
    return {
        "new nodes": np.nanmean(without[new:]),
        "other blank nodes": np.nanmean(without[blank:new]),
        "new nodes, had training seen them": np.nanmean(control[new:]),
    }


def newcomers(lab: Lab) -> str:
    graphs = ["cora", "citeseer", "amazon_photo"]
    results = lab.measure([Trial(graph, {}) for graph in graphs], newcomer_recall)
    rows = [
        [graph, *(spread(seeds, name) for name in seeds[0])]
        for graph, seeds in zip(graphs, results)
    ]
    return markdown(["Recall@10", *results[0][0]], rows)


if __name__ == "__main__":
    sweeps = ablations, cross_weights, observed_shares, observed_links
    main(
        __doc__,
        {part.__name__: part for part in (*sweeps, discrepancies, classification, newcomers)},
    )
