"""The models, by the names that --model takes. No other code looks at a model's name."""

from __future__ import annotations

from graphfill.checks import flag
from graphfill.config import TrainConfig
from graphfill.errors import InputError
from graphfill.models.api_gnn.model import ApiGnnConfig
from graphfill.models.completion.baselines import NeighborMeanConfig, PopularConfig
from graphfill.models.completion.propagation import PropagationConfig
from graphfill.models.config import ModelConfig, NetworkConfig
from graphfill.models.sat.config import SatConfig
from graphfill.models.stack import GatConfig, GcnConfig, MlpConfig, SageConfig
from graphfill.models.users import UserModuleConfig

MODELS: dict[str, type[ModelConfig]] = {}


def register(name: str, model: type[ModelConfig]) -> None:
    MODELS[name] = model


register("api-gnn", ApiGnnConfig)
register("sat", SatConfig)
register("mlp", MlpConfig)
register("gcn", GcnConfig)
register("sage", SageConfig)
register("gat", GatConfig)
register("popular", PopularConfig)
register("neighbor-mean", NeighborMeanConfig)
register("propagation", PropagationConfig)

# Every completion run is scored beside these. A column is predictable if it beats the first.
REFERENCES = ("popular", "neighbor-mean")


def models_for(task: str) -> list[str]:
    return [name for name, model in MODELS.items() if task in model.tasks]


def baselines() -> list[str]:
    """The models that take no gradient steps."""
    return [name for name, model in MODELS.items() if not model.trains]


def model_type(config: TrainConfig) -> type[ModelConfig]:
    """The model that `config` names. Refuses one that cannot do the task or take a given flag."""
    model = UserModuleConfig if config.user_module else MODELS.get(config.model)
    if model is None or config.task not in model.tasks:
        choices = ", ".join(models_for(config.task))
        if config.task in UserModuleConfig.tasks:
            choices += " or package.module:Class"
        raise InputError(
            f"With --task {config.task}, --model takes {choices}, not {config.model!r}."
        )
    # A baseline ignores the settings that all networks have, so that one command serves both.
    for setting in sorted(set(vars(config)) - model.settings() - NetworkConfig.settings()):
        takers = [name for name, other in MODELS.items() if setting in other.settings()]
        if takers and config.is_given(setting):
            raise InputError(f"{flag(setting)} applies only to --model {' or '.join(takers)}.")
    return model


def model_config(config: TrainConfig) -> ModelConfig:
    return model_type(config).of(config)
