"""The options of the shape queries: the only module on the server that validates them and applies their defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shapedex_proto.common.defaults import DEFAULT_K
from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.distances.exact import ANY_ROTATION, Invariances
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.base import Metric
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.metrics.registry import METRICS
from shapedex_server.queries.projection import ProjectionOptions
from shapedex_server.sax.projection import DEFAULT_ROUNDS

MAX_ROUNDS = 10_000

_COMMON_RANKING_FIELDS = {"metric", "metric_name", "context"}
_NO_PAIRING = types.Pairing()


@dataclass(frozen=True, slots=True)
class QueryOptions:
    """The validated `Options`, `Ranking` and `Pairing` messages of a request."""

    k: int
    """`UNLIMITED` where only the threshold limits the result."""
    threshold: float | None
    invariances: Invariances
    where: str
    metric_type: type[Metric]
    metric_parameters: Mapping[str, Any]
    context: bool
    across: str
    projection: ProjectionOptions | None

    @property
    def radius(self) -> float:
        return math.inf if self.threshold is None else self.threshold


def parse_query_options(request: Any) -> QueryOptions:
    """Return the options of `request`, a message with `options`, `ranking` and optionally `pairing` or `across`."""
    pairing = getattr(request, "pairing", _NO_PAIRING)
    messages = request.options.SerializeToString(), request.ranking.SerializeToString(), pairing.SerializeToString()
    return _parse_messages(*messages, getattr(request, "across", pairing.across))


@lru_cache(maxsize=8)  # parsing takes a tenth of a search's time, and a program tends to repeat its options
def _parse_messages(options_data: bytes, ranking_data: bytes, pairing_data: bytes, across: str) -> QueryOptions:
    options, ranking = types.Options.FromString(options_data), types.Ranking.FromString(ranking_data)
    pairing = types.Pairing.FromString(pairing_data)
    threshold = get_checked_field(options, "threshold", 0)
    k = min(get_checked_field(options, "k", 1, default=DEFAULT_K if threshold is None else UNLIMITED), UNLIMITED)
    mirror = options.mirror or not options.HasField("mirror")
    invariances = Invariances(mirror, get_checked_field(options, "max_rotation", 0, ANY_ROTATION, ANY_ROTATION))
    metric_type, projection = _parse_metric(ranking), _parse_projection(pairing)
    if projection and (metric_type is not EuclideanMetric or ranking.context):
        option = "context=True" if ranking.context else f"metric={metric_type.name!r}"
        raise InvalidInput(f'method="projection" takes only metric="euclidean" without context, got {option}')
    parameters = _parse_parameters(ranking, metric_type)
    return QueryOptions(
        k, threshold, invariances, options.where, metric_type, parameters, ranking.context, across, projection
    )


def _parse_metric(ranking: types.Ranking) -> type[Metric]:
    if not ranking.metric and not ranking.metric_name:
        return EuclideanMetric
    name = ranking.metric_name or types.Metric.Name(ranking.metric).removeprefix("METRIC_")
    if name.lower() not in METRICS:
        raise InvalidInput(f"metric must be one of {', '.join(map(repr, METRICS))}, got {name!r}")
    return METRICS[name.lower()]


def _parse_parameters(ranking: types.Ranking, metric_type: type[Metric]) -> dict[str, Any]:
    parameters = {
        parameter.name: get_checked_field(ranking, *parameter) for parameter in metric_type.declared_parameters
    }
    for field, _ in ranking.ListFields():
        if field.name not in _COMMON_RANKING_FIELDS and field.name not in parameters:
            names = " or ".join(
                f'"{name}"'
                for name, other in METRICS.items()
                for parameter in other.declared_parameters
                if parameter.name == field.name
            )
            raise InvalidInput(f'{field.name} requires metric={names}, got metric="{metric_type.name}"')
    return parameters


def _parse_projection(pairing: types.Pairing) -> ProjectionOptions | None:
    if pairing.method != types.METHOD_PROJECTION:
        if pairing.HasField("rounds") or pairing.HasField("time_budget"):
            raise InvalidInput('rounds and time_budget require method="projection"')
        return None
    rounds = get_checked_field(pairing, "rounds", 1, MAX_ROUNDS, DEFAULT_ROUNDS)
    return ProjectionOptions(rounds, pairing.seed, get_checked_field(pairing, "time_budget", 0, default=math.inf))
