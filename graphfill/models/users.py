"""A user's own PyG module as an encoder."""

from __future__ import annotations

import inspect
import os
import sys
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from graphfill.errors import InputError
from graphfill.features.view import View
from graphfill.models.encoder import Encoder
from graphfill.models.objective import Losses
from graphfill.models.predictor import Setup
from graphfill.models.supervised.config import EncoderConfig
from graphfill.ops.functional import entry_rows
from graphfill.runtime.pyg_import import pyg_importable
from graphfill.sampler.fetch import Batch, input_widths
from graphfill.sampler.loader import Loader
from graphfill.sampler.samplers import TreeSampler
from graphfill.sampler.seeds import Seeds
from graphfill.sampler.subgraph import Subgraph
from graphfill.store.stored import StoredGraph


@dataclass(frozen=True, kw_only=True)
class UserModuleConfig(EncoderConfig):
    """For `--model package.module:Class`."""

    def defaults(self, graph: StoredGraph, batch_size: int) -> dict[str, Any]:
        find_class(self.model)
        return super().defaults(graph, batch_size)

    def build_sampler(self, setup: Setup) -> TreeSampler:
        return TreeSampler(self.fanouts)

    def build_encoder(self, setup: Setup) -> UserEncoder:
        width_in = sum(input_widths(setup.column_stats))
        return UserEncoder(self, width_in, setup.classes or self.hidden)


def find_class(name: str) -> type[nn.Module]:
    """`package.module:Class`, installed or in the working directory."""
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        with pyg_importable():
            found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--model {name} cannot be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"--model {name} is not a subclass of torch.nn.Module.")
    return found


class UserEncoder(Encoder[Subgraph]):
    """Calls `module(x, edge_index)`, with `edge_weight` if the graph has weights and the module
    takes them. Its layers cannot be run one by one, so inference samples trees as small as those of
    training."""

    gives_logits = True
    has_unused_parameters = True

    def __init__(self, config: UserModuleConfig, width_in: int, width_out: int) -> None:
        """The class gets those of PyG's usual arguments that it names. If it calls its widths
        something else, it gets (in, out) or (in, hidden, out) by position."""
        super().__init__()
        name, self.width = config.model, width_out
        module_class = find_class(name)
        parameters = inspect.signature(module_class).parameters.values()
        offered = {
            "in_channels": width_in,
            "hidden_channels": config.hidden,
            "out_channels": width_out,
            "num_layers": len(config.fanouts),
            "dropout": config.dropout,
        }
        given = {p.name: offered[p.name] for p in parameters if p.name in offered}
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        others = [
            p.name
            for p in parameters
            if p.default is p.empty and p.kind not in variadic and p.name not in given
        ]
        widths = [value for key, value in [*offered.items()][:3] if key not in given]
        if len(others) == len(widths) - 1 and "hidden_channels" not in given:
            del widths[0 if "in_channels" in given else 1]
        if others and len(others) != len(widths):
            raise InputError(
                f"--model {name} requires {', '.join(others)}, which graphfill cannot supply. "
                f"It can supply: {', '.join(offered)}."
            )
        self.module = module_class(**given, **dict(zip(others, widths)))
        self.takes_edge_weight = "edge_weight" in inspect.signature(self.module.forward).parameters
        if any(getattr(layer, "cached", False) for layer in self.module.modules()):
            raise InputError(f"--model {name} has cached=True, but every batch has other edges.")
        self._check_shapes(name, width_in, width_out)

    @torch.no_grad()
    def _check_shapes(self, name: str, width_in: int, width_out: int) -> None:
        """This also gives lazy layers their shapes, which DDP and the optimiser need."""
        need = (
            f"--model {name} must take x [nodes, {width_in}] and edge_index, "
            f"and return a tensor [nodes, {width_out}]."
        )
        try:
            out = self.module.eval()(torch.zeros(3, width_in), torch.tensor([[1, 2], [0, 0]]))
        except (TypeError, RuntimeError, AttributeError) as error:
            raise InputError(f"{need} It failed: {error}") from error
        if (found := getattr(out, "shape", type(out))) != (3, width_out):
            raise InputError(f"{need} For 3 nodes it returned {found}.")

    def forward(self, batch: Batch[Subgraph]) -> tuple[Tensor, Losses]:
        trees = batch.sample
        (block,) = trees.blocks
        x = torch.cat([column.dense() for column in batch.columns], 1)[trees.tree_nodes]
        parents = entry_rows(block.indptr, len(block.sources))
        edge_index = torch.stack([block.sources.long(), parents])
        weighted = self.takes_edge_weight and block.weights is not None
        options = {"edge_weight": block.weights} if weighted else {}
        return self.module(x, edge_index, **options)[: trees.seeds], {}

    def inference(self, loader: Loader[Subgraph], view: View, seeds: Seeds, quick: bool) -> Tensor:
        """On a GPU, PyG's sums round differently each time unless torch is told otherwise."""
        before = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode(max(before, int(loader.process_group.has_gpu)))
        try:
            return super().inference(loader, view, seeds, quick)
        finally:
            torch.set_deterministic_debug_mode(before)


def user_layers(model: nn.Module) -> list[nn.Module]:
    """The user's module within a model, and all its submodules. The built-in models have none."""
    encoders = [module for module in model.modules() if isinstance(module, UserEncoder)]
    return [layer for encoder in encoders for layer in encoder.module.modules()]
