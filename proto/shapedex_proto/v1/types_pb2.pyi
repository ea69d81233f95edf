from google.protobuf import struct_pb2 as _struct_pb2
from shapedex_proto.v1 import rows_pb2 as _rows_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Normalization(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NORMALIZATION_UNSPECIFIED: _ClassVar[Normalization]
    NORMALIZATION_MEAN: _ClassVar[Normalization]
    NORMALIZATION_ZSCORE: _ClassVar[Normalization]

class Objects(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OBJECTS_UNSPECIFIED: _ClassVar[Objects]
    OBJECTS_ALL: _ClassVar[Objects]
    OBJECTS_ONE: _ClassVar[Objects]
    OBJECTS_NONE: _ClassVar[Objects]

class YAxis(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    Y_AXIS_UNSPECIFIED: _ClassVar[YAxis]
    Y_AXIS_UP: _ClassVar[YAxis]
    Y_AXIS_DOWN: _ClassVar[YAxis]

class Metric(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    METRIC_UNSPECIFIED: _ClassVar[Metric]
    METRIC_EUCLIDEAN: _ClassVar[Metric]
    METRIC_DTW: _ClassVar[Metric]
    METRIC_ELASTIC: _ClassVar[Metric]
    METRIC_PARTIAL: _ClassVar[Metric]
    METRIC_APPEARANCE: _ClassVar[Metric]
    METRIC_COMBINED: _ClassVar[Metric]

class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    METHOD_UNSPECIFIED: _ClassVar[Method]
    METHOD_EXACT: _ClassVar[Method]
    METHOD_PROJECTION: _ClassVar[Method]

class Grouping(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    GROUPING_UNSPECIFIED: _ClassVar[Grouping]
    GROUPING_CENTRE: _ClassVar[Grouping]
    GROUPING_LINKED: _ClassVar[Grouping]

class ImageMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    IMAGE_METHOD_UNSPECIFIED: _ClassVar[ImageMethod]
    IMAGE_METHOD_COPY: _ClassVar[ImageMethod]
    IMAGE_METHOD_SIGNATURE: _ClassVar[ImageMethod]
NORMALIZATION_UNSPECIFIED: Normalization
NORMALIZATION_MEAN: Normalization
NORMALIZATION_ZSCORE: Normalization
OBJECTS_UNSPECIFIED: Objects
OBJECTS_ALL: Objects
OBJECTS_ONE: Objects
OBJECTS_NONE: Objects
Y_AXIS_UNSPECIFIED: YAxis
Y_AXIS_UP: YAxis
Y_AXIS_DOWN: YAxis
METRIC_UNSPECIFIED: Metric
METRIC_EUCLIDEAN: Metric
METRIC_DTW: Metric
METRIC_ELASTIC: Metric
METRIC_PARTIAL: Metric
METRIC_APPEARANCE: Metric
METRIC_COMBINED: Metric
METHOD_UNSPECIFIED: Method
METHOD_EXACT: Method
METHOD_PROJECTION: Method
GROUPING_UNSPECIFIED: Grouping
GROUPING_CENTRE: Grouping
GROUPING_LINKED: Grouping
IMAGE_METHOD_UNSPECIFIED: ImageMethod
IMAGE_METHOD_COPY: ImageMethod
IMAGE_METHOD_SIGNATURE: ImageMethod

class Tracing(_message.Message):
    __slots__ = ("objects", "region", "min_size", "y_axis")
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    Y_AXIS_FIELD_NUMBER: _ClassVar[int]
    objects: Objects
    region: _containers.RepeatedScalarFieldContainer[float]
    min_size: float
    y_axis: YAxis
    def __init__(self, objects: _Optional[_Union[Objects, str]] = ..., region: _Optional[_Iterable[float]] = ..., min_size: _Optional[float] = ..., y_axis: _Optional[_Union[YAxis, str]] = ...) -> None: ...

class Collection(_message.Message):
    __slots__ = ("name", "length", "normalize", "word_length", "alphabet", "tracing", "shape_count", "image_count", "metadata_types", "uuid")
    class MetadataTypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    WORD_LENGTH_FIELD_NUMBER: _ClassVar[int]
    ALPHABET_FIELD_NUMBER: _ClassVar[int]
    TRACING_FIELD_NUMBER: _ClassVar[int]
    SHAPE_COUNT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_COUNT_FIELD_NUMBER: _ClassVar[int]
    METADATA_TYPES_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    name: str
    length: int
    normalize: Normalization
    word_length: int
    alphabet: int
    tracing: Tracing
    shape_count: int
    image_count: int
    metadata_types: _containers.ScalarMap[str, str]
    uuid: str
    def __init__(self, name: _Optional[str] = ..., length: _Optional[int] = ..., normalize: _Optional[_Union[Normalization, str]] = ..., word_length: _Optional[int] = ..., alphabet: _Optional[int] = ..., tracing: _Optional[_Union[Tracing, _Mapping]] = ..., shape_count: _Optional[int] = ..., image_count: _Optional[int] = ..., metadata_types: _Optional[_Mapping[str, str]] = ..., uuid: _Optional[str] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "content", "mask", "metadata", "metadata_by_name", "digest", "upload_id", "uses_batch_metadata", "metadata_fields", "metadata_fields_by_name")
    class MetadataFieldsByNameEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _struct_pb2.Struct
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    METADATA_BY_NAME_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_ID_FIELD_NUMBER: _ClassVar[int]
    USES_BATCH_METADATA_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELDS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELDS_BY_NAME_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: bytes
    mask: bytes
    metadata: str
    metadata_by_name: str
    digest: str
    upload_id: str
    uses_batch_metadata: bool
    metadata_fields: _struct_pb2.Struct
    metadata_fields_by_name: _containers.MessageMap[str, _struct_pb2.Struct]
    def __init__(self, path: _Optional[str] = ..., content: _Optional[bytes] = ..., mask: _Optional[bytes] = ..., metadata: _Optional[str] = ..., metadata_by_name: _Optional[str] = ..., digest: _Optional[str] = ..., upload_id: _Optional[str] = ..., uses_batch_metadata: _Optional[bool] = ..., metadata_fields: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., metadata_fields_by_name: _Optional[_Mapping[str, _struct_pb2.Struct]] = ...) -> None: ...

class Outlines(_message.Message):
    __slots__ = ("points", "sizes")
    POINTS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    points: bytes
    sizes: bytes
    def __init__(self, points: _Optional[bytes] = ..., sizes: _Optional[bytes] = ...) -> None: ...

class Series(_message.Message):
    __slots__ = ("values", "length", "wide")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    WIDE_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    length: int
    wide: bool
    def __init__(self, values: _Optional[bytes] = ..., length: _Optional[int] = ..., wide: _Optional[bool] = ...) -> None: ...

class Shapes(_message.Message):
    __slots__ = ("ids", "names", "images", "metadata", "words", "measures", "confidences", "review_reasons", "segmentation_methods", "external_ids", "pixel_sizes", "extents")
    IDS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    MEASURES_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCES_FIELD_NUMBER: _ClassVar[int]
    REVIEW_REASONS_FIELD_NUMBER: _ClassVar[int]
    SEGMENTATION_METHODS_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_IDS_FIELD_NUMBER: _ClassVar[int]
    PIXEL_SIZES_FIELD_NUMBER: _ClassVar[int]
    EXTENTS_FIELD_NUMBER: _ClassVar[int]
    ids: bytes
    names: str
    images: str
    metadata: str
    words: str
    measures: bytes
    confidences: bytes
    review_reasons: str
    segmentation_methods: str
    external_ids: str
    pixel_sizes: bytes
    extents: bytes
    def __init__(self, ids: _Optional[bytes] = ..., names: _Optional[str] = ..., images: _Optional[str] = ..., metadata: _Optional[str] = ..., words: _Optional[str] = ..., measures: _Optional[bytes] = ..., confidences: _Optional[bytes] = ..., review_reasons: _Optional[str] = ..., segmentation_methods: _Optional[str] = ..., external_ids: _Optional[str] = ..., pixel_sizes: _Optional[bytes] = ..., extents: _Optional[bytes] = ...) -> None: ...

class Forms(_message.Message):
    __slots__ = ("ids", "series", "lengths", "outlines", "thumbnails")
    class Thumbnail(_message.Message):
        __slots__ = ("jpeg", "box", "image_id")
        JPEG_FIELD_NUMBER: _ClassVar[int]
        BOX_FIELD_NUMBER: _ClassVar[int]
        IMAGE_ID_FIELD_NUMBER: _ClassVar[int]
        jpeg: bytes
        box: _containers.RepeatedScalarFieldContainer[float]
        image_id: int
        def __init__(self, jpeg: _Optional[bytes] = ..., box: _Optional[_Iterable[float]] = ..., image_id: _Optional[int] = ...) -> None: ...
    class ThumbnailsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: Forms.Thumbnail
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[Forms.Thumbnail, _Mapping]] = ...) -> None: ...
    IDS_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    OUTLINES_FIELD_NUMBER: _ClassVar[int]
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    ids: bytes
    series: bytes
    lengths: bytes
    outlines: Outlines
    thumbnails: _containers.MessageMap[int, Forms.Thumbnail]
    def __init__(self, ids: _Optional[bytes] = ..., series: _Optional[bytes] = ..., lengths: _Optional[bytes] = ..., outlines: _Optional[_Union[Outlines, _Mapping]] = ..., thumbnails: _Optional[_Mapping[int, Forms.Thumbnail]] = ...) -> None: ...

class Matches(_message.Message):
    __slots__ = ("a", "b", "distances", "angles", "mirrored", "scales", "shifts", "segments")
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    ANGLES_FIELD_NUMBER: _ClassVar[int]
    MIRRORED_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    SHIFTS_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    a: bytes
    b: bytes
    distances: bytes
    angles: bytes
    mirrored: bytes
    scales: bytes
    shifts: bytes
    segments: bytes
    def __init__(self, a: _Optional[bytes] = ..., b: _Optional[bytes] = ..., distances: _Optional[bytes] = ..., angles: _Optional[bytes] = ..., mirrored: _Optional[bytes] = ..., scales: _Optional[bytes] = ..., shifts: _Optional[bytes] = ..., segments: _Optional[bytes] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("shapes", "matches", "approximate", "threshold", "restart", "complete", "checked", "query_review_reasons")
    class QueryReviewReasonsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    QUERY_REVIEW_REASONS_FIELD_NUMBER: _ClassVar[int]
    shapes: Shapes
    matches: Matches
    approximate: bool
    threshold: float
    restart: bool
    complete: bool
    checked: int
    query_review_reasons: _containers.ScalarMap[int, str]
    def __init__(self, shapes: _Optional[_Union[Shapes, _Mapping]] = ..., matches: _Optional[_Union[Matches, _Mapping]] = ..., approximate: _Optional[bool] = ..., threshold: _Optional[float] = ..., restart: _Optional[bool] = ..., complete: _Optional[bool] = ..., checked: _Optional[int] = ..., query_review_reasons: _Optional[_Mapping[int, str]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("k", "threshold", "mirror", "max_rotation", "where")
    K_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    MAX_ROTATION_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    k: int
    threshold: float
    mirror: bool
    max_rotation: float
    where: str
    def __init__(self, k: _Optional[int] = ..., threshold: _Optional[float] = ..., mirror: _Optional[bool] = ..., max_rotation: _Optional[float] = ..., where: _Optional[str] = ...) -> None: ...

class Ranking(_message.Message):
    __slots__ = ("metric", "context", "shortlist", "band", "metric_name", "appearance_weight")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    SHORTLIST_FIELD_NUMBER: _ClassVar[int]
    BAND_FIELD_NUMBER: _ClassVar[int]
    METRIC_NAME_FIELD_NUMBER: _ClassVar[int]
    APPEARANCE_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    metric: Metric
    context: bool
    shortlist: int
    band: float
    metric_name: str
    appearance_weight: float
    def __init__(self, metric: _Optional[_Union[Metric, str]] = ..., context: _Optional[bool] = ..., shortlist: _Optional[int] = ..., band: _Optional[float] = ..., metric_name: _Optional[str] = ..., appearance_weight: _Optional[float] = ...) -> None: ...

class Pairing(_message.Message):
    __slots__ = ("method", "across", "rounds", "seed", "time_budget")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    ACROSS_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TIME_BUDGET_FIELD_NUMBER: _ClassVar[int]
    method: Method
    across: str
    rounds: int
    seed: int
    time_budget: float
    def __init__(self, method: _Optional[_Union[Method, str]] = ..., across: _Optional[str] = ..., rounds: _Optional[int] = ..., seed: _Optional[int] = ..., time_budget: _Optional[float] = ...) -> None: ...

class Queries(_message.Message):
    __slots__ = ("file", "outlines", "series", "shape_ids", "shape_id", "external_id", "outline", "series_values", "tracing")
    FILE_FIELD_NUMBER: _ClassVar[int]
    OUTLINES_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_ID_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_ID_FIELD_NUMBER: _ClassVar[int]
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    SERIES_VALUES_FIELD_NUMBER: _ClassVar[int]
    TRACING_FIELD_NUMBER: _ClassVar[int]
    file: File
    outlines: Outlines
    series: Series
    shape_ids: bytes
    shape_id: int
    external_id: str
    outline: _rows_pb2.Outline
    series_values: _rows_pb2.SeriesValues
    tracing: Tracing
    def __init__(self, file: _Optional[_Union[File, _Mapping]] = ..., outlines: _Optional[_Union[Outlines, _Mapping]] = ..., series: _Optional[_Union[Series, _Mapping]] = ..., shape_ids: _Optional[bytes] = ..., shape_id: _Optional[int] = ..., external_id: _Optional[str] = ..., outline: _Optional[_Union[_rows_pb2.Outline, _Mapping]] = ..., series_values: _Optional[_Union[_rows_pb2.SeriesValues, _Mapping]] = ..., tracing: _Optional[_Union[Tracing, _Mapping]] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("id", "path", "page", "width", "height", "metadata", "blank", "dropped", "thumbnail", "shape_ids", "metadata_fields")
    ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    BLANK_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    THUMBNAIL_FIELD_NUMBER: _ClassVar[int]
    SHAPE_IDS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELDS_FIELD_NUMBER: _ClassVar[int]
    id: int
    path: str
    page: int
    width: int
    height: int
    metadata: str
    blank: bool
    dropped: _containers.RepeatedCompositeFieldContainer[Dropped]
    thumbnail: bytes
    shape_ids: _containers.RepeatedScalarFieldContainer[int]
    metadata_fields: _struct_pb2.Struct
    def __init__(self, id: _Optional[int] = ..., path: _Optional[str] = ..., page: _Optional[int] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., metadata: _Optional[str] = ..., blank: _Optional[bool] = ..., dropped: _Optional[_Iterable[_Union[Dropped, _Mapping]]] = ..., thumbnail: _Optional[bytes] = ..., shape_ids: _Optional[_Iterable[int]] = ..., metadata_fields: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...

class Dropped(_message.Message):
    __slots__ = ("reason", "count", "boxes")
    REASON_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    BOXES_FIELD_NUMBER: _ClassVar[int]
    reason: str
    count: int
    boxes: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, reason: _Optional[str] = ..., count: _Optional[int] = ..., boxes: _Optional[_Iterable[float]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("what", "done", "total")
    WHAT_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    what: str
    done: int
    total: int
    def __init__(self, what: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
