from google.protobuf import struct_pb2 as _struct_pb2
from shapedex_proto.v1 import annotations_pb2 as _annotations_pb2
from shapedex_proto.v1 import distinct_images_pb2 as _distinct_images_pb2
from shapedex_proto.v1 import morphometrics_pb2 as _morphometrics_pb2
from shapedex_proto.v1 import rows_pb2 as _rows_pb2
from shapedex_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CreateCollectionRequest(_message.Message):
    __slots__ = ("collection", "exist_ok", "temporary")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    EXIST_OK_FIELD_NUMBER: _ClassVar[int]
    TEMPORARY_FIELD_NUMBER: _ClassVar[int]
    collection: _types_pb2.Collection
    exist_ok: bool
    temporary: bool
    def __init__(self, collection: _Optional[_Union[_types_pb2.Collection, _Mapping]] = ..., exist_ok: _Optional[bool] = ..., temporary: _Optional[bool] = ...) -> None: ...

class CreateCollectionResponse(_message.Message):
    __slots__ = ("collection",)
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    collection: _types_pb2.Collection
    def __init__(self, collection: _Optional[_Union[_types_pb2.Collection, _Mapping]] = ...) -> None: ...

class ListCollectionsRequest(_message.Message):
    __slots__ = ("name", "metadata_types", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    METADATA_TYPES_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    metadata_types: bool
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., metadata_types: _Optional[bool] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListCollectionsResponse(_message.Message):
    __slots__ = ("collections", "next_page_token")
    COLLECTIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    collections: _containers.RepeatedCompositeFieldContainer[_types_pb2.Collection]
    next_page_token: str
    def __init__(self, collections: _Optional[_Iterable[_Union[_types_pb2.Collection, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteCollectionRequest(_message.Message):
    __slots__ = ("collection",)
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    collection: str
    def __init__(self, collection: _Optional[str] = ...) -> None: ...

class DeleteCollectionResponse(_message.Message):
    __slots__ = ("shapes", "images")
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    shapes: int
    images: int
    def __init__(self, shapes: _Optional[int] = ..., images: _Optional[int] = ...) -> None: ...

class AddRequest(_message.Message):
    __slots__ = ("collection", "request_id", "files", "source", "tracing", "outlines", "series", "names", "metadata", "offset", "moves", "is_default_source", "metadata_by_name", "encoding", "shapes", "external_ids", "pixel_size", "scale_bar", "example_shape_ids")
    class MovesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TRACING_FIELD_NUMBER: _ClassVar[int]
    OUTLINES_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    MOVES_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_SOURCE_FIELD_NUMBER: _ClassVar[int]
    METADATA_BY_NAME_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_IDS_FIELD_NUMBER: _ClassVar[int]
    PIXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    SCALE_BAR_FIELD_NUMBER: _ClassVar[int]
    EXAMPLE_SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    files: _containers.RepeatedCompositeFieldContainer[_types_pb2.File]
    source: str
    tracing: _types_pb2.Tracing
    outlines: _types_pb2.Outlines
    series: _types_pb2.Series
    names: str
    metadata: str
    offset: int
    moves: _containers.ScalarMap[str, str]
    is_default_source: bool
    metadata_by_name: str
    encoding: _rows_pb2.Encoding
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.NewShape]
    external_ids: _containers.RepeatedScalarFieldContainer[str]
    pixel_size: float
    scale_bar: float
    example_shape_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., files: _Optional[_Iterable[_Union[_types_pb2.File, _Mapping]]] = ..., source: _Optional[str] = ..., tracing: _Optional[_Union[_types_pb2.Tracing, _Mapping]] = ..., outlines: _Optional[_Union[_types_pb2.Outlines, _Mapping]] = ..., series: _Optional[_Union[_types_pb2.Series, _Mapping]] = ..., names: _Optional[str] = ..., metadata: _Optional[str] = ..., offset: _Optional[int] = ..., moves: _Optional[_Mapping[str, str]] = ..., is_default_source: _Optional[bool] = ..., metadata_by_name: _Optional[str] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.NewShape, _Mapping]]] = ..., external_ids: _Optional[_Iterable[str]] = ..., pixel_size: _Optional[float] = ..., scale_bar: _Optional[float] = ..., example_shape_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class AddResponse(_message.Message):
    __slots__ = ("shape_ids", "image_ids", "skipped", "failed", "dropped", "replaced", "moved", "relabelled", "new_image_ids", "notes", "rejected", "orphaned_annotation_ids", "files", "updated_ids", "low_confidence_ids", "content_required", "progress", "ids")
    class Failure(_message.Message):
        __slots__ = ("path", "reason", "unrelated", "needs_zscore")
        PATH_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        UNRELATED_FIELD_NUMBER: _ClassVar[int]
        NEEDS_ZSCORE_FIELD_NUMBER: _ClassVar[int]
        path: str
        reason: str
        unrelated: bool
        needs_zscore: bool
        def __init__(self, path: _Optional[str] = ..., reason: _Optional[str] = ..., unrelated: _Optional[bool] = ..., needs_zscore: _Optional[bool] = ...) -> None: ...
    class Note(_message.Message):
        __slots__ = ("path", "text")
        PATH_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        path: str
        text: str
        def __init__(self, path: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...
    class FileResult(_message.Message):
        __slots__ = ("path", "status", "image_ids", "shape_ids", "reason")
        class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            STATUS_UNSPECIFIED: _ClassVar[AddResponse.FileResult.Status]
            STATUS_ADDED: _ClassVar[AddResponse.FileResult.Status]
            STATUS_REPLACED: _ClassVar[AddResponse.FileResult.Status]
            STATUS_UNCHANGED: _ClassVar[AddResponse.FileResult.Status]
            STATUS_FAILED: _ClassVar[AddResponse.FileResult.Status]
        STATUS_UNSPECIFIED: AddResponse.FileResult.Status
        STATUS_ADDED: AddResponse.FileResult.Status
        STATUS_REPLACED: AddResponse.FileResult.Status
        STATUS_UNCHANGED: AddResponse.FileResult.Status
        STATUS_FAILED: AddResponse.FileResult.Status
        PATH_FIELD_NUMBER: _ClassVar[int]
        STATUS_FIELD_NUMBER: _ClassVar[int]
        IMAGE_IDS_FIELD_NUMBER: _ClassVar[int]
        SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        path: str
        status: AddResponse.FileResult.Status
        image_ids: _containers.RepeatedScalarFieldContainer[int]
        shape_ids: _containers.RepeatedScalarFieldContainer[int]
        reason: str
        def __init__(self, path: _Optional[str] = ..., status: _Optional[_Union[AddResponse.FileResult.Status, str]] = ..., image_ids: _Optional[_Iterable[int]] = ..., shape_ids: _Optional[_Iterable[int]] = ..., reason: _Optional[str] = ...) -> None: ...
    class DroppedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class ReplacedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_IDS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    MOVED_FIELD_NUMBER: _ClassVar[int]
    RELABELLED_FIELD_NUMBER: _ClassVar[int]
    NEW_IMAGE_IDS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    ORPHANED_ANNOTATION_IDS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    UPDATED_IDS_FIELD_NUMBER: _ClassVar[int]
    LOW_CONFIDENCE_IDS_FIELD_NUMBER: _ClassVar[int]
    CONTENT_REQUIRED_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    shape_ids: bytes
    image_ids: _containers.RepeatedScalarFieldContainer[int]
    skipped: int
    failed: _containers.RepeatedCompositeFieldContainer[AddResponse.Failure]
    dropped: _containers.ScalarMap[str, int]
    replaced: _containers.ScalarMap[str, str]
    moved: int
    relabelled: int
    new_image_ids: _containers.RepeatedScalarFieldContainer[int]
    notes: _containers.RepeatedCompositeFieldContainer[AddResponse.Note]
    rejected: int
    orphaned_annotation_ids: _containers.RepeatedScalarFieldContainer[int]
    files: _containers.RepeatedCompositeFieldContainer[AddResponse.FileResult]
    updated_ids: _containers.RepeatedScalarFieldContainer[int]
    low_confidence_ids: _containers.RepeatedScalarFieldContainer[int]
    content_required: _containers.RepeatedScalarFieldContainer[str]
    progress: _types_pb2.Progress
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape_ids: _Optional[bytes] = ..., image_ids: _Optional[_Iterable[int]] = ..., skipped: _Optional[int] = ..., failed: _Optional[_Iterable[_Union[AddResponse.Failure, _Mapping]]] = ..., dropped: _Optional[_Mapping[str, int]] = ..., replaced: _Optional[_Mapping[str, str]] = ..., moved: _Optional[int] = ..., relabelled: _Optional[int] = ..., new_image_ids: _Optional[_Iterable[int]] = ..., notes: _Optional[_Iterable[_Union[AddResponse.Note, _Mapping]]] = ..., rejected: _Optional[int] = ..., orphaned_annotation_ids: _Optional[_Iterable[int]] = ..., files: _Optional[_Iterable[_Union[AddResponse.FileResult, _Mapping]]] = ..., updated_ids: _Optional[_Iterable[int]] = ..., low_confidence_ids: _Optional[_Iterable[int]] = ..., content_required: _Optional[_Iterable[str]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., ids: _Optional[_Iterable[int]] = ...) -> None: ...

class UploadChunkRequest(_message.Message):
    __slots__ = ("collection", "request_id", "upload_id", "offset", "data")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    upload_id: str
    offset: int
    data: bytes
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., upload_id: _Optional[str] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class UploadChunkResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("collection", "request_id", "shape_ids", "where", "paths", "source", "dry_run", "expected_count", "successor_image_ids", "ids")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_COUNT_FIELD_NUMBER: _ClassVar[int]
    SUCCESSOR_IMAGE_IDS_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    request_id: str
    shape_ids: bytes
    where: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    source: str
    dry_run: bool
    expected_count: int
    successor_image_ids: _containers.RepeatedScalarFieldContainer[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, collection: _Optional[str] = ..., request_id: _Optional[str] = ..., shape_ids: _Optional[bytes] = ..., where: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., source: _Optional[str] = ..., dry_run: _Optional[bool] = ..., expected_count: _Optional[int] = ..., successor_image_ids: _Optional[_Iterable[int]] = ..., ids: _Optional[_Iterable[int]] = ...) -> None: ...

class DeleteResponse(_message.Message):
    __slots__ = ("shapes", "images", "orphaned_annotation_ids")
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    ORPHANED_ANNOTATION_IDS_FIELD_NUMBER: _ClassVar[int]
    shapes: int
    images: int
    orphaned_annotation_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shapes: _Optional[int] = ..., images: _Optional[int] = ..., orphaned_annotation_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class ListShapesRequest(_message.Message):
    __slots__ = ("collection", "where", "encoding", "page_size", "page_token")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    collection: str
    where: str
    encoding: _rows_pb2.Encoding
    page_size: int
    page_token: str
    def __init__(self, collection: _Optional[str] = ..., where: _Optional[str] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListShapesResponse(_message.Message):
    __slots__ = ("answer", "progress", "next_page_token", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    next_page_token: str
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., next_page_token: _Optional[str] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class GetShapesRequest(_message.Message):
    __slots__ = ("collection", "shape_ids", "external_ids", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_IDS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    shape_ids: _containers.RepeatedScalarFieldContainer[int]
    external_ids: _containers.RepeatedScalarFieldContainer[str]
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., shape_ids: _Optional[_Iterable[int]] = ..., external_ids: _Optional[_Iterable[str]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class GetShapesResponse(_message.Message):
    __slots__ = ("answer", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class ReadShapesRequest(_message.Message):
    __slots__ = ("shape_ids", "thumbnails", "encoding", "ids")
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    shape_ids: bytes
    thumbnails: bool
    encoding: _rows_pb2.Encoding
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape_ids: _Optional[bytes] = ..., thumbnails: _Optional[bool] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ..., ids: _Optional[_Iterable[int]] = ...) -> None: ...

class ReadShapesResponse(_message.Message):
    __slots__ = ("forms", "progress", "shapes")
    FORMS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    forms: _types_pb2.Forms
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.ShapeData]
    def __init__(self, forms: _Optional[_Union[_types_pb2.Forms, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.ShapeData, _Mapping]]] = ...) -> None: ...

class ExportShapesRequest(_message.Message):
    __slots__ = ("collection", "where")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    collection: str
    where: str
    def __init__(self, collection: _Optional[str] = ..., where: _Optional[str] = ...) -> None: ...

class ExportShapesResponse(_message.Message):
    __slots__ = ("attributes", "forms", "progress")
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    FORMS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    attributes: _types_pb2.Shapes
    forms: _types_pb2.Forms
    progress: _types_pb2.Progress
    def __init__(self, attributes: _Optional[_Union[_types_pb2.Shapes, _Mapping]] = ..., forms: _Optional[_Union[_types_pb2.Forms, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...

class ListImagesRequest(_message.Message):
    __slots__ = ("collection", "image_ids", "thumbnails", "encoding", "page_size", "page_token")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_IDS_FIELD_NUMBER: _ClassVar[int]
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    collection: str
    image_ids: _containers.RepeatedScalarFieldContainer[int]
    thumbnails: bool
    encoding: _rows_pb2.Encoding
    page_size: int
    page_token: str
    def __init__(self, collection: _Optional[str] = ..., image_ids: _Optional[_Iterable[int]] = ..., thumbnails: _Optional[bool] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListImagesResponse(_message.Message):
    __slots__ = ("images", "progress", "next_page_token")
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    images: _containers.RepeatedCompositeFieldContainer[_types_pb2.Image]
    progress: _types_pb2.Progress
    next_page_token: str
    def __init__(self, images: _Optional[_Iterable[_Union[_types_pb2.Image, _Mapping]]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListFilesRequest(_message.Message):
    __slots__ = ("collection", "source", "digests", "page_size", "page_token")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    collection: str
    source: str
    digests: _containers.RepeatedScalarFieldContainer[str]
    page_size: int
    page_token: str
    def __init__(self, collection: _Optional[str] = ..., source: _Optional[str] = ..., digests: _Optional[_Iterable[str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListFilesResponse(_message.Message):
    __slots__ = ("digests", "progress", "next_page_token")
    class DigestsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    digests: _containers.ScalarMap[str, str]
    progress: _types_pb2.Progress
    next_page_token: str
    def __init__(self, digests: _Optional[_Mapping[str, str]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class TraceRequest(_message.Message):
    __slots__ = ("collection", "query", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    query: _types_pb2.Queries
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., query: _Optional[_Union[_types_pb2.Queries, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class TraceResponse(_message.Message):
    __slots__ = ("forms", "shape")
    FORMS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    forms: _types_pb2.Forms
    shape: _rows_pb2.ShapeData
    def __init__(self, forms: _Optional[_Union[_types_pb2.Forms, _Mapping]] = ..., shape: _Optional[_Union[_rows_pb2.ShapeData, _Mapping]] = ...) -> None: ...

class SearchRequest(_message.Message):
    __slots__ = ("collection", "query", "options", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    query: _types_pb2.Queries
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., query: _Optional[_Union[_types_pb2.Queries, _Mapping]] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class SearchResponse(_message.Message):
    __slots__ = ("answer", "matches")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    matches: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Match]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., matches: _Optional[_Iterable[_Union[_rows_pb2.Match, _Mapping]]] = ...) -> None: ...

class SearchManyRequest(_message.Message):
    __slots__ = ("collection", "queries", "options", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    queries: _containers.RepeatedCompositeFieldContainer[_types_pb2.Queries]
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[_types_pb2.Queries, _Mapping]]] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class SearchManyResponse(_message.Message):
    __slots__ = ("answer", "progress", "matches")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    matches: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Match]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., matches: _Optional[_Iterable[_Union[_rows_pb2.Match, _Mapping]]] = ...) -> None: ...

class PairsRequest(_message.Message):
    __slots__ = ("collection", "options", "pairing", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PAIRING_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    pairing: _types_pb2.Pairing
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., pairing: _Optional[_Union[_types_pb2.Pairing, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class PairsResponse(_message.Message):
    __slots__ = ("answer", "progress", "pairs")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    pairs: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Pair]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., pairs: _Optional[_Iterable[_Union[_rows_pb2.Pair, _Mapping]]] = ...) -> None: ...

class JoinRequest(_message.Message):
    __slots__ = ("collection", "other", "options", "pairing", "each", "ranking", "other_where", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PAIRING_FIELD_NUMBER: _ClassVar[int]
    EACH_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    OTHER_WHERE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    other: str
    options: _types_pb2.Options
    pairing: _types_pb2.Pairing
    each: int
    ranking: _types_pb2.Ranking
    other_where: str
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., other: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., pairing: _Optional[_Union[_types_pb2.Pairing, _Mapping]] = ..., each: _Optional[int] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., other_where: _Optional[str] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class JoinResponse(_message.Message):
    __slots__ = ("answer", "progress", "pairs")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    pairs: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Pair]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., pairs: _Optional[_Iterable[_Union[_rows_pb2.Pair, _Mapping]]] = ...) -> None: ...

class MotifsRequest(_message.Message):
    __slots__ = ("collection", "options", "pairing", "grouping", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PAIRING_FIELD_NUMBER: _ClassVar[int]
    GROUPING_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    pairing: _types_pb2.Pairing
    grouping: _types_pb2.Grouping
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., pairing: _Optional[_Union[_types_pb2.Pairing, _Mapping]] = ..., grouping: _Optional[_Union[_types_pb2.Grouping, str]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class MotifsResponse(_message.Message):
    __slots__ = ("answer", "progress", "motifs")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    MOTIFS_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    motifs: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Motif]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., motifs: _Optional[_Iterable[_Union[_rows_pb2.Motif, _Mapping]]] = ...) -> None: ...

class DiscordsRequest(_message.Message):
    __slots__ = ("collection", "options", "across", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    ACROSS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    across: str
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., across: _Optional[str] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class DiscordsResponse(_message.Message):
    __slots__ = ("answer", "progress", "discords")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    DISCORDS_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    progress: _types_pb2.Progress
    discords: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Discord]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., discords: _Optional[_Iterable[_Union[_rows_pb2.Discord, _Mapping]]] = ...) -> None: ...

class NeighbourDistancesRequest(_message.Message):
    __slots__ = ("collection", "other", "options", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    other: str
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., other: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class NeighbourDistancesResponse(_message.Message):
    __slots__ = ("distances", "values")
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    distances: bytes
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, distances: _Optional[bytes] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class ImageOptions(_message.Message):
    __slots__ = ("k", "threshold", "method", "where")
    K_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    k: int
    threshold: float
    method: _types_pb2.ImageMethod
    where: str
    def __init__(self, k: _Optional[int] = ..., threshold: _Optional[float] = ..., method: _Optional[_Union[_types_pb2.ImageMethod, str]] = ..., where: _Optional[str] = ...) -> None: ...

class ImageMatch(_message.Message):
    __slots__ = ("id", "path", "page", "score", "figure")
    ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    FIGURE_FIELD_NUMBER: _ClassVar[int]
    id: int
    path: str
    page: int
    score: float
    figure: int
    def __init__(self, id: _Optional[int] = ..., path: _Optional[str] = ..., page: _Optional[int] = ..., score: _Optional[float] = ..., figure: _Optional[int] = ...) -> None: ...

class SimilarImagesRequest(_message.Message):
    __slots__ = ("collection", "query", "options", "gamma", "phi", "image_id")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    PHI_FIELD_NUMBER: _ClassVar[int]
    IMAGE_ID_FIELD_NUMBER: _ClassVar[int]
    collection: str
    query: _types_pb2.File
    options: ImageOptions
    gamma: float
    phi: float
    image_id: int
    def __init__(self, collection: _Optional[str] = ..., query: _Optional[_Union[_types_pb2.File, _Mapping]] = ..., options: _Optional[_Union[ImageOptions, _Mapping]] = ..., gamma: _Optional[float] = ..., phi: _Optional[float] = ..., image_id: _Optional[int] = ...) -> None: ...

class SimilarImagesResponse(_message.Message):
    __slots__ = ("matches", "approximate", "blank")
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    BLANK_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[ImageMatch]
    approximate: bool
    blank: bool
    def __init__(self, matches: _Optional[_Iterable[_Union[ImageMatch, _Mapping]]] = ..., approximate: _Optional[bool] = ..., blank: _Optional[bool] = ...) -> None: ...

class DuplicatesRequest(_message.Message):
    __slots__ = ("collection", "other", "options")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    collection: str
    other: str
    options: ImageOptions
    def __init__(self, collection: _Optional[str] = ..., other: _Optional[str] = ..., options: _Optional[_Union[ImageOptions, _Mapping]] = ...) -> None: ...

class DuplicatesResponse(_message.Message):
    __slots__ = ("groups", "blank", "threshold", "approximate", "progress")
    class Group(_message.Message):
        __slots__ = ("centre", "members")
        CENTRE_FIELD_NUMBER: _ClassVar[int]
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        centre: ImageMatch
        members: _containers.RepeatedCompositeFieldContainer[ImageMatch]
        def __init__(self, centre: _Optional[_Union[ImageMatch, _Mapping]] = ..., members: _Optional[_Iterable[_Union[ImageMatch, _Mapping]]] = ...) -> None: ...
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    BLANK_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[DuplicatesResponse.Group]
    blank: _containers.RepeatedCompositeFieldContainer[ImageMatch]
    threshold: float
    approximate: bool
    progress: _types_pb2.Progress
    def __init__(self, groups: _Optional[_Iterable[_Union[DuplicatesResponse.Group, _Mapping]]] = ..., blank: _Optional[_Iterable[_Union[ImageMatch, _Mapping]]] = ..., threshold: _Optional[float] = ..., approximate: _Optional[bool] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...

class NewickRequest(_message.Message):
    __slots__ = ("collection", "gamma")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    collection: str
    gamma: float
    def __init__(self, collection: _Optional[str] = ..., gamma: _Optional[float] = ...) -> None: ...

class NewickResponse(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class SqlRequest(_message.Message):
    __slots__ = ("text", "parameters", "max_rows", "seconds", "encoding", "parameter_values")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    PARAMETER_VALUES_FIELD_NUMBER: _ClassVar[int]
    text: str
    parameters: str
    max_rows: int
    seconds: float
    encoding: _rows_pb2.Encoding
    parameter_values: _struct_pb2.Value
    def __init__(self, text: _Optional[str] = ..., parameters: _Optional[str] = ..., max_rows: _Optional[int] = ..., seconds: _Optional[float] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ..., parameter_values: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ...) -> None: ...

class SqlResponse(_message.Message):
    __slots__ = ("data", "progress", "columns", "rows")
    DATA_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    progress: _types_pb2.Progress
    columns: _containers.RepeatedCompositeFieldContainer[_rows_pb2.SqlColumn]
    rows: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Struct]
    def __init__(self, data: _Optional[bytes] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., columns: _Optional[_Iterable[_Union[_rows_pb2.SqlColumn, _Mapping]]] = ..., rows: _Optional[_Iterable[_Union[_struct_pb2.Struct, _Mapping]]] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("data", "is_private", "progress")
    DATA_FIELD_NUMBER: _ClassVar[int]
    IS_PRIVATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    is_private: bool
    progress: _types_pb2.Progress
    def __init__(self, data: _Optional[bytes] = ..., is_private: _Optional[bool] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...

class VerifyRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ("collection_count", "image_count", "shape_count", "progress")
    COLLECTION_COUNT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_COUNT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_COUNT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    collection_count: int
    image_count: int
    shape_count: int
    progress: _types_pb2.Progress
    def __init__(self, collection_count: _Optional[int] = ..., image_count: _Optional[int] = ..., shape_count: _Optional[int] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...

class CompactRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CompactResponse(_message.Message):
    __slots__ = ("size_before", "size_after")
    SIZE_BEFORE_FIELD_NUMBER: _ClassVar[int]
    SIZE_AFTER_FIELD_NUMBER: _ClassVar[int]
    size_before: int
    size_after: int
    def __init__(self, size_before: _Optional[int] = ..., size_after: _Optional[int] = ...) -> None: ...

class PingRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PingResponse(_message.Message):
    __slots__ = ("store", "session")
    STORE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    store: str
    session: str
    def __init__(self, store: _Optional[str] = ..., session: _Optional[str] = ...) -> None: ...
