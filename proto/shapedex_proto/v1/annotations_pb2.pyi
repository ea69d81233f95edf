from google.protobuf import struct_pb2 as _struct_pb2
from shapedex_proto.v1 import rows_pb2 as _rows_pb2
from shapedex_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Annotation(_message.Message):
    __slots__ = ("id", "image", "page", "name", "shape_id", "box", "metadata", "metadata_json", "outline", "pixel_size", "is_added", "is_confirmed", "is_rejected", "is_orphaned")
    ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_ID_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    METADATA_JSON_FIELD_NUMBER: _ClassVar[int]
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    PIXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    IS_ADDED_FIELD_NUMBER: _ClassVar[int]
    IS_CONFIRMED_FIELD_NUMBER: _ClassVar[int]
    IS_REJECTED_FIELD_NUMBER: _ClassVar[int]
    IS_ORPHANED_FIELD_NUMBER: _ClassVar[int]
    id: int
    image: str
    page: int
    name: str
    shape_id: int
    box: _containers.RepeatedScalarFieldContainer[float]
    metadata: _struct_pb2.Struct
    metadata_json: str
    outline: _rows_pb2.Outline
    pixel_size: float
    is_added: bool
    is_confirmed: bool
    is_rejected: bool
    is_orphaned: bool
    def __init__(self, id: _Optional[int] = ..., image: _Optional[str] = ..., page: _Optional[int] = ..., name: _Optional[str] = ..., shape_id: _Optional[int] = ..., box: _Optional[_Iterable[float]] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., metadata_json: _Optional[str] = ..., outline: _Optional[_Union[_rows_pb2.Outline, _Mapping]] = ..., pixel_size: _Optional[float] = ..., is_added: _Optional[bool] = ..., is_confirmed: _Optional[bool] = ..., is_rejected: _Optional[bool] = ..., is_orphaned: _Optional[bool] = ...) -> None: ...

class ImageReference(_message.Message):
    __slots__ = ("id", "path", "page", "source")
    ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    id: int
    path: str
    page: int
    source: str
    def __init__(self, id: _Optional[int] = ..., path: _Optional[str] = ..., page: _Optional[int] = ..., source: _Optional[str] = ...) -> None: ...

class OutlineInput(_message.Message):
    __slots__ = ("outline", "mask", "prompt")
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    outline: _rows_pb2.Outline
    mask: bytes
    prompt: Prompt
    def __init__(self, outline: _Optional[_Union[_rows_pb2.Outline, _Mapping]] = ..., mask: _Optional[bytes] = ..., prompt: _Optional[_Union[Prompt, _Mapping]] = ...) -> None: ...

class Prompt(_message.Message):
    __slots__ = ("positive_points", "negative_points", "box", "content")
    POSITIVE_POINTS_FIELD_NUMBER: _ClassVar[int]
    NEGATIVE_POINTS_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    positive_points: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Point]
    negative_points: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Point]
    box: _containers.RepeatedScalarFieldContainer[float]
    content: bytes
    def __init__(self, positive_points: _Optional[_Iterable[_Union[_rows_pb2.Point, _Mapping]]] = ..., negative_points: _Optional[_Iterable[_Union[_rows_pb2.Point, _Mapping]]] = ..., box: _Optional[_Iterable[float]] = ..., content: _Optional[bytes] = ...) -> None: ...

class SetMetadataRequest(_message.Message):
    __slots__ = ("collection", "request_id", "shape_ids", "metadata", "metadata_json")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    METADATA_JSON_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    shape_ids: _containers.RepeatedScalarFieldContainer[int]
    metadata: _struct_pb2.Struct
    metadata_json: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., shape_ids: _Optional[_Iterable[int]] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., metadata_json: _Optional[_Iterable[str]] = ...) -> None: ...

class SetMetadataResponse(_message.Message):
    __slots__ = ("shape_count",)
    SHAPE_COUNT_FIELD_NUMBER: _ClassVar[int]
    shape_count: int
    def __init__(self, shape_count: _Optional[int] = ...) -> None: ...

class UpdateOutlineRequest(_message.Message):
    __slots__ = ("collection", "request_id", "shape_id", "input", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SHAPE_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    shape_id: int
    input: OutlineInput
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., shape_id: _Optional[int] = ..., input: _Optional[_Union[OutlineInput, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class UpdateOutlineResponse(_message.Message):
    __slots__ = ("answer", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class AddShapeRequest(_message.Message):
    __slots__ = ("collection", "request_id", "image", "input", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    image: ImageReference
    input: OutlineInput
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., image: _Optional[_Union[ImageReference, _Mapping]] = ..., input: _Optional[_Union[OutlineInput, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class AddShapeResponse(_message.Message):
    __slots__ = ("answer", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class ConfirmShapesRequest(_message.Message):
    __slots__ = ("collection", "request_id", "shape_ids")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    shape_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., shape_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class ConfirmShapesResponse(_message.Message):
    __slots__ = ("shape_count",)
    SHAPE_COUNT_FIELD_NUMBER: _ClassVar[int]
    shape_count: int
    def __init__(self, shape_count: _Optional[int] = ...) -> None: ...

class RevertAnnotationsRequest(_message.Message):
    __slots__ = ("collection", "request_id", "image", "shape_ids", "keep_outlines")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_OUTLINES_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    image: ImageReference
    shape_ids: _containers.RepeatedScalarFieldContainer[int]
    keep_outlines: bool
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., image: _Optional[_Union[ImageReference, _Mapping]] = ..., shape_ids: _Optional[_Iterable[int]] = ..., keep_outlines: _Optional[bool] = ...) -> None: ...

class RevertAnnotationsResponse(_message.Message):
    __slots__ = ("shape_ids",)
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    shape_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class ListAnnotationsRequest(_message.Message):
    __slots__ = ("collection", "orphaned", "image", "annotation_ids", "page_size", "page_token")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    ORPHANED_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    ANNOTATION_IDS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    collection: str
    orphaned: bool
    image: ImageReference
    annotation_ids: _containers.RepeatedScalarFieldContainer[int]
    page_size: int
    page_token: str
    def __init__(self, collection: _Optional[str] = ..., orphaned: _Optional[bool] = ..., image: _Optional[_Union[ImageReference, _Mapping]] = ..., annotation_ids: _Optional[_Iterable[int]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListAnnotationsResponse(_message.Message):
    __slots__ = ("annotations", "progress", "next_page_token")
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    annotations: _containers.RepeatedCompositeFieldContainer[Annotation]
    progress: _types_pb2.Progress
    next_page_token: str
    def __init__(self, annotations: _Optional[_Iterable[_Union[Annotation, _Mapping]]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class AttachAnnotationRequest(_message.Message):
    __slots__ = ("collection", "request_id", "annotation_id", "shape_id")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ANNOTATION_ID_FIELD_NUMBER: _ClassVar[int]
    SHAPE_ID_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    annotation_id: int
    shape_id: int
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., annotation_id: _Optional[int] = ..., shape_id: _Optional[int] = ...) -> None: ...

class AttachAnnotationResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DiscardAnnotationsRequest(_message.Message):
    __slots__ = ("collection", "request_id", "annotation_ids")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ANNOTATION_IDS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    annotation_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., annotation_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class DiscardAnnotationsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RestoreAnnotationRequest(_message.Message):
    __slots__ = ("collection", "request_id", "annotation_id")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ANNOTATION_ID_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    annotation_id: int
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., annotation_id: _Optional[int] = ...) -> None: ...

class RestoreAnnotationResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetScaleRequest(_message.Message):
    __slots__ = ("collection", "image", "line", "length", "request_id")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    collection: str
    image: ImageReference
    line: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Point]
    length: float
    request_id: str
    def __init__(self, collection: _Optional[str] = ..., image: _Optional[_Union[ImageReference, _Mapping]] = ..., line: _Optional[_Iterable[_Union[_rows_pb2.Point, _Mapping]]] = ..., length: _Optional[float] = ..., request_id: _Optional[str] = ...) -> None: ...

class SetScaleResponse(_message.Message):
    __slots__ = ("pixel_size",)
    PIXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    pixel_size: float
    def __init__(self, pixel_size: _Optional[float] = ...) -> None: ...
