"""Assembling the streamed messages of a shape query."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from shapedex.shape import ShapeTable
from shapedex.transports import Transport
from shapedex_proto.common.columns import MATCH_COLUMNS
from shapedex_proto.v1 import types_pb2 as types


class QueryResponse:
    """The shapes and the match columns of a complete sequence of `Answer` messages."""

    def __init__(self, transport: Transport, messages: list[types.Answer], interrupted: bool = False) -> None:
        last = messages[-1]
        self.approximate, self.checked, self.interrupted = last.approximate, last.checked, interrupted
        self.threshold = last.threshold if last.HasField("threshold") else None
        self.query_review_reasons = dict(last.query_review_reasons.items())
        self.next_page_token: str | None = None
        self.shapes = ShapeTable(transport, [message.shapes for message in messages if message.HasField("shapes")])
        self._matches = [message.matches for message in messages if message.HasField("matches")]
        self._columns: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        """Return the column `name` of the `Matches` message."""
        if name not in self._columns:
            data = b"".join(map(attrgetter(name), self._matches))
            self._columns[name] = np.frombuffer(data, MATCH_COLUMNS[name])
        return self._columns[name]


def receive_response(transport: Transport, responses: Iterable[Any], is_anytime: bool = False) -> QueryResponse:
    """Consume `responses`. If `is_anytime` is set, a KeyboardInterrupt returns the last complete result, if any."""
    complete: list[types.Answer] = []
    messages: list[types.Answer] = []
    try:
        for response in responses:
            messages = [] if response.answer.restart else messages
            messages.append(response.answer)
            if response.answer.complete:
                complete = messages
    except KeyboardInterrupt:
        if not (is_anytime and complete):
            raise
        return QueryResponse(transport, complete, interrupted=True)
    result = QueryResponse(transport, complete)
    result.next_page_token = getattr(response, "next_page_token", "") or None
    return result


def append_search_answers(answers: list[types.Answer], responses: Iterable[Any], query_offset: int) -> None:
    """Append the answers of a further `SearchMany` call, whose first query has the index `query_offset`."""
    shape_offset = sum(len(answer.shapes.ids) for answer in answers) // np.dtype("<i8").itemsize
    review_reasons = dict(answers[-1].query_review_reasons)
    for response in responses:
        answers.append(answer := response.answer)
        if query_offset and answer.HasField("matches"):
            for field, offset in (("a", query_offset), ("b", shape_offset)):
                indices = np.frombuffer(getattr(answer.matches, field), MATCH_COLUMNS[field]) + offset
                setattr(answer.matches, field, indices.tobytes())
    review_reasons |= {query_offset + index: text for index, text in answers[-1].query_review_reasons.items()}
    answers[-1].query_review_reasons.clear()
    answers[-1].query_review_reasons.update(review_reasons)
