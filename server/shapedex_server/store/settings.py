"""The settings that a collection was created with."""

from dataclasses import dataclass, field
from typing import Literal

from shapedex_server.segmentation.settings import TracingSettings


@dataclass(frozen=True)
class CollectionSettings:
    """Only `tracing.example_weights` can change. The id is never reused, even for a collection of the same name."""

    id: int
    name: str
    length: int = 256
    normalize: Literal["mean", "zscore"] = "mean"
    word_length: int = 20
    alphabet: int = 4
    tracing: TracingSettings = field(default_factory=TracingSettings)
    uuid: str = ""
    """Random, so it also differs from that of every collection in another store."""

    @property
    def zscore(self) -> bool:
        return self.normalize == "zscore"
