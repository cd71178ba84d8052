"""Link prediction with an encoder: its training steps, validation and predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphfill.features.view import View
from graphfill.models.config import NetworkConfig
from graphfill.models.encoder import Encoder
from graphfill.models.objective import BLEND_WEIGHTS, Objective, Step
from graphfill.models.predictor import Setup
from graphfill.models.supervised.base import EncoderObjective, EncoderPredictor
from graphfill.models.supervised.link_heads import LinkHead
from graphfill.models.supervised.networks import FIRST, SECOND, LinkBatch, LinkNetwork
from graphfill.runtime.random import key
from graphfill.sampler.edges import Folds, oriented, sample_negative_nodes
from graphfill.sampler.fetch import Batch, Fetcher
from graphfill.sampler.loader import Loader
from graphfill.sampler.pair_sampler import PairContexts, PairSampler
from graphfill.sampler.pairs import NONE, are_linked
from graphfill.sampler.seeds import Seeds, chunks

Embed = Callable[[np.ndarray], Tensor]  # from nodes to their embeddings


@dataclass(frozen=True)
class LinkProblem:
    view: View  # with the training edges only
    # This worker's shard of the validation pairs that early stopping looks at.
    positives: np.ndarray  # [2, edges] nodes
    negatives: np.ndarray  # [2, non-edges] nodes


class LinkPredictor(EncoderPredictor[LinkProblem, np.ndarray]):
    state: LinkNetwork

    def __init__(
        self,
        setup: Setup,
        config: NetworkConfig,
        loader: Loader[Any],
        encoder: Encoder[Any],
        head: LinkHead,
    ) -> None:
        super().__init__(
            setup, config, loader, LinkNetwork(encoder, config.supervised_weight, head)
        )
        self._pair_sampler = PairSampler(config.seed)

    def fit(self, problem: LinkProblem) -> Objective:
        return LinkObjective(self, problem)

    def predict(self, view: View, items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield items, self.log_odds(view, items, partial(self.embeddings, view))

    def log_odds(self, view: View, pairs: np.ndarray, embed: Embed) -> np.ndarray:
        base, correction = self.head_outputs(self.state.eval(), view, pairs, embed)
        return (base + float(self.state.blend_weight) * correction).numpy()

    @torch.no_grad()
    def head_outputs(
        self, network: LinkNetwork, view: View, pairs: np.ndarray, embed: Embed
    ) -> Tensor:
        """[2, pairs] on the CPU, as from a `LinkHead`. `embed` is called once."""
        nodes, index = np.unique(pairs, return_inverse=True)
        embeddings, index = embed(nodes), index.reshape(pairs.shape)
        width = sum(stats.column.width for stats in view.column_stats)
        size = 2 ** int(np.clip(np.log2((1 << 23) / (width + 1)), 8, 12))

        def evaluate(chunk: np.ndarray) -> Tensor:
            contexts = self.sample_pairs(view, pairs[:, chunk])()
            first, second = self.process_group.to_device(embeddings[index[:, chunk]])
            return network.head(first, second, contexts).cpu()

        pieces = self.process_group.map(evaluate, chunks(np.arange(pairs.shape[1]), size))
        return torch.cat([torch.empty(2, 0), *pieces], 1)

    def sample_pairs(
        self, view: View, pairs: np.ndarray, padded: bool = False
    ) -> Callable[[], Batch[PairContexts] | None]:
        """Sample what the head reads beside the embeddings. Calling the result fetches it."""
        if not self.state.head.has_base:
            return lambda: None
        sample = self._pair_sampler.sample(view, pairs)
        view.expect((sample.padded() if padded else sample).nodes.numpy())
        return lambda: self.process_group.to_device(Fetcher(view).fetch(sample, padded=padded))


class LinkObjective(EncoderObjective):
    def __init__(self, predictor: LinkPredictor, problem: LinkProblem) -> None:
        super().__init__(predictor)
        self.predictor, self.problem = predictor, problem
        self.process_group = predictor.process_group
        self.folds = Folds(problem.view, self.config.batch_size, self.config.seed)
        self.steps_per_epoch = self.folds.steps_per_epoch

    def step(self, number: int) -> Step:
        fold = self.folds.step(number)
        nodes, weights = self._with_negatives(fold.targets, number)
        seeds = Seeds(nodes.ravel(), self.config.seed, number, 4 * len(fold.targets))
        pairs = np.stack([nodes[FIRST].ravel(), nodes[SECOND].ravel()])
        fetch_contexts = self.predictor.sample_pairs(fold.view, pairs, self.pads_batches)
        inputs = self.predictor.loader.load(fold.view, seeds, self.pads_batches)
        batch = LinkBatch(inputs, fetch_contexts(), self.process_group.to_device(weights))
        return Step(batch, nodes.shape[1], inputs.edges)

    def _with_negatives(self, edges: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """For this worker's shard of the edges, [4, shard] nodes and loss weights: see `FIRST`.

        Negatives avoid only the training edges, since avoiding held-out ones would leak them.
        """
        topology, seed = self.problem.view.topology, self.config.seed
        ends = oriented(topology, edges, key(seed, "ends", step))
        local = self.process_group.shard(np.argsort(ends[0], kind="stable"))
        ends = ends[:, local]
        negatives = np.stack(
            [
                sample_negative_nodes(topology, ends[end], key(seed, "negatives", step, end), local)
                for end in (0, 1)
            ]
        )
        found = negatives != NONE
        nodes = np.concatenate([ends, np.where(found, negatives, ends)])
        apart = found.all(0) & (nodes[2] != nodes[3]) & ~are_linked(topology, nodes[2], nodes[3])
        # An edge weighs as much as its three negative pairs together.
        weights = np.stack([np.full(len(local), 3), *found, apart]) / (6 * len(edges))
        return nodes, weights.astype(np.float32)

    def validate(self, model: nn.Module) -> dict[str, float]:
        """Also sets the model's blend weight to the one with the least cross-entropy."""
        assert isinstance(model, LinkNetwork)
        view, positives, negatives = (
            self.problem.view,
            self.problem.positives,
            self.problem.negatives,
        )
        embed = partial(self.predictor.embeddings, view, network=model, quick=True)
        pairs = np.concatenate([positives, negatives], 1)
        base, correction = self.predictor.head_outputs(model, view, pairs, embed)
        signs = torch.cat([-torch.ones(positives.shape[1]), torch.ones(negatives.shape[1])])
        options = BLEND_WEIGHTS if model.head.has_base else (1.0,)
        local = [F.softplus(signs * (base + w * correction)).sum().item() for w in options]
        *costs, count = np.sum(self.process_group.all_gather([*local, len(signs)]), axis=0)
        if not count:
            return {}
        model.blend_weight.fill_(options[np.argmin(costs)])
        # history.json calls the blend weight "trust".
        return {"cost": float(min(costs) / count), "trust": float(model.blend_weight)}
