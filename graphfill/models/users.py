"""A user's own PyG module as an encoder."""

from __future__ import annotations

import inspect
import os
import sys
from dataclasses import dataclass
from importlib import import_module

import torch
from torch import Tensor, nn

from graphfill.errors import InputError
from graphfill.models.encoders import Terms
from graphfill.ops.matrix import Matrix


@dataclass(frozen=True)
class Trees:
    """A tree of sampled neighbours for each seed. The seeds are the first nodes."""

    seeds: int
    edge_index: Tensor  # [2, edges], from child to parent
    rows: Tensor  # [nodes]: each one's row in the columns
    columns: list[Matrix]


def find_class(name: str) -> type[nn.Module]:
    """`package.module:Class`, installed or in the working directory."""
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--model {name} cannot be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"--model {name} is not a subclass of torch.nn.Module.")
    return found


class UsersEncoder(nn.Module):
    """Calls `module(x, edge_index)`."""

    def __init__(
        self, name: str, width_in: int, hidden: int, width_out: int, depth: int, dropout: float
    ):
        """The class gets those of PyG's usual arguments that it names. If it calls its widths
        something else, it gets (in, out) or (in, hidden, out) by position."""
        super().__init__()
        kind = find_class(name)
        parameters = inspect.signature(kind).parameters.values()
        offered = {
            "in_channels": width_in,
            "hidden_channels": hidden,
            "out_channels": width_out,
            "num_layers": depth,
            "dropout": dropout,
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
        self.module = kind(**given, **dict(zip(others, widths)))
        if any(getattr(layer, "cached", False) for layer in self.module.modules()):
            raise InputError(f"--model {name} has cached=True, but every batch has other edges.")
        self._try_out(name, width_in, width_out)

    @torch.no_grad()
    def _try_out(self, name: str, width_in: int, width_out: int) -> None:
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

    def forward(self, trees: Trees) -> tuple[Tensor, Terms]:
        x = torch.cat([column.dense() for column in trees.columns], 1)[trees.rows]
        return self.module(x, trees.edge_index)[: trees.seeds], {}


def user_layers(model: nn.Module) -> list[nn.Module]:
    """The user's module within a model, and all its submodules. Our own models have none."""
    encoders = [module for module in model.modules() if isinstance(module, UsersEncoder)]
    return [layer for encoder in encoders for layer in encoder.module.modules()]
