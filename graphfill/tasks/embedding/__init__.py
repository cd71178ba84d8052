"""The models of `classify` and `link`, each with the sampling that it needs."""

from graphfill.tasks.embedding.base import Embedder
from graphfill.tasks.embedding.blocks import ApiGnnEmbedder, StackEmbedder
from graphfill.tasks.embedding.sat import SatEmbedder
from graphfill.tasks.embedding.trees import UsersEmbedder

EMBEDDERS: dict[str, type[Embedder]] = {
    "api-gnn": ApiGnnEmbedder,
    "sat": SatEmbedder,
    **dict.fromkeys(["mlp", "gcn", "sage", "gat"], StackEmbedder),
}


def embedder_for(model: str) -> type[Embedder]:
    return EMBEDDERS.get(model, UsersEmbedder)
