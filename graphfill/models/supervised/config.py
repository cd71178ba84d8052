"""The config of a model that classifies and links by putting a head on an encoder."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from graphfill.models.config import NetworkConfig
from graphfill.models.encoder import Encoder
from graphfill.models.predictor import Predictor, Setup
from graphfill.models.supervised.classifier import NodeClassifier
from graphfill.models.supervised.link import LinkPredictor
from graphfill.models.supervised.link_heads import ConcatHead, LinkHead, OverlapHead
from graphfill.sampler.loader import KEPT_VIEWS, Loader
from graphfill.sampler.samplers import NeighborSampler, Sampler


@dataclass(frozen=True, kw_only=True)
class EncoderConfig(NetworkConfig):
    tasks: ClassVar[Sequence[str]] = ("classify", "link")
    has_embeddings: ClassVar[bool] = True

    @abstractmethod
    def build_encoder(self, setup: Setup) -> Encoder[Any]:
        """A new encoder, which takes batches of what `build_sampler` samples."""

    def build_sampler(self, setup: Setup) -> Sampler[Any]:
        return NeighborSampler(self.fanouts)

    def paper_link_head(self, width: int) -> LinkHead:
        return ConcatHead(width)

    def loader(self, setup: Setup) -> Loader[Any]:
        views = KEPT_VIEWS if self.task == "link" else 1
        return Loader(self.build_sampler(setup), setup.process_group, self.sampler, views)

    def predictor(self, setup: Setup) -> Predictor[Any, Any]:
        encoder = self.build_encoder(setup)
        if self.task == "classify":
            return NodeClassifier(setup, self, self.loader(setup), encoder)
        head = (
            self.paper_link_head(encoder.width)
            if self.paper
            else OverlapHead(encoder.width, setup.column_stats, self.dropout)
        )
        return LinkPredictor(setup, self, self.loader(setup), encoder, head)
