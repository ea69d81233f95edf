"""Parsing of a request's `Tracing` message."""

import math
from dataclasses import replace
from typing import Any

from shapedex_proto.common.errors import InvalidInput
from shapedex_proto.common.validation import get_checked_field
from shapedex_proto.v1 import types_pb2 as types
from shapedex_server.segmentation.settings import TracingSettings

_OBJECTS: dict[int, Any] = {types.OBJECTS_ALL: "all", types.OBJECTS_ONE: "one", types.OBJECTS_NONE: "none"}
_Y_AXES: dict[int, Any] = {types.Y_AXIS_UP: "up", types.Y_AXIS_DOWN: "down"}


def parse_tracing(message: types.Tracing, base: TracingSettings) -> TracingSettings:
    """Return `base` with the fields that `message` sets."""
    region: Any = tuple(message.region)
    if region and not (len(region) == 4 and math.isfinite(sum(map(abs, region))) and min(region[2:]) > 0):
        raise InvalidInput(f"region must be (x, y, width, height) with a positive size, got {region}")
    min_size = get_checked_field(message, "min_size", 0, 1e9, base.min_size)
    objects = _OBJECTS.get(message.objects, base.objects)
    y_axis = _Y_AXES.get(message.y_axis, base.y_axis)
    return replace(base, objects=objects, region=region or base.region, min_size=min_size, y_axis=y_axis)
