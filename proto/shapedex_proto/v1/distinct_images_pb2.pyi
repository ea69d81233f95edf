from shapedex_proto.v1 import annotations_pb2 as _annotations_pb2
from shapedex_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MarkNotDuplicatesRequest(_message.Message):
    __slots__ = ("collection", "request_id", "image", "other_image", "other", "unmark")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    OTHER_IMAGE_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    UNMARK_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    image: _annotations_pb2.ImageReference
    other_image: _annotations_pb2.ImageReference
    other: str
    unmark: bool
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., image: _Optional[_Union[_annotations_pb2.ImageReference, _Mapping]] = ..., other_image: _Optional[_Union[_annotations_pb2.ImageReference, _Mapping]] = ..., other: _Optional[str] = ..., unmark: _Optional[bool] = ...) -> None: ...

class MarkNotDuplicatesResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListNotDuplicatesRequest(_message.Message):
    __slots__ = ("collection",)
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    collection: str
    def __init__(self, collection: _Optional[str] = ...) -> None: ...

class MarkedImage(_message.Message):
    __slots__ = ("id", "path", "page", "digest")
    ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    id: int
    path: str
    page: int
    digest: str
    def __init__(self, id: _Optional[int] = ..., path: _Optional[str] = ..., page: _Optional[int] = ..., digest: _Optional[str] = ...) -> None: ...

class NotDuplicatePair(_message.Message):
    __slots__ = ("image", "other_image")
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    OTHER_IMAGE_FIELD_NUMBER: _ClassVar[int]
    image: MarkedImage
    other_image: MarkedImage
    def __init__(self, image: _Optional[_Union[MarkedImage, _Mapping]] = ..., other_image: _Optional[_Union[MarkedImage, _Mapping]] = ...) -> None: ...

class ListNotDuplicatesResponse(_message.Message):
    __slots__ = ("pairs", "progress")
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    pairs: _containers.RepeatedCompositeFieldContainer[NotDuplicatePair]
    progress: _types_pb2.Progress
    def __init__(self, pairs: _Optional[_Iterable[_Union[NotDuplicatePair, _Mapping]]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...
