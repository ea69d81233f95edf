from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENCODING_UNSPECIFIED: _ClassVar[Encoding]
    ENCODING_PACKED: _ClassVar[Encoding]
    ENCODING_ROWS: _ClassVar[Encoding]
ENCODING_UNSPECIFIED: Encoding
ENCODING_PACKED: Encoding
ENCODING_ROWS: Encoding

class Point(_message.Message):
    __slots__ = ("x", "y")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    x: float
    y: float
    def __init__(self, x: _Optional[float] = ..., y: _Optional[float] = ...) -> None: ...

class Outline(_message.Message):
    __slots__ = ("points",)
    POINTS_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[Point]
    def __init__(self, points: _Optional[_Iterable[_Union[Point, _Mapping]]] = ...) -> None: ...

class SeriesValues(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("id", "name", "image", "folder", "page", "box", "area", "radius", "holes", "touches_border", "metadata", "sax_word", "sax_shift", "confidence", "review_reason", "segmentation_method", "external_id", "pixel_size", "size")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    AREA_FIELD_NUMBER: _ClassVar[int]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    HOLES_FIELD_NUMBER: _ClassVar[int]
    TOUCHES_BORDER_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    SAX_WORD_FIELD_NUMBER: _ClassVar[int]
    SAX_SHIFT_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    REVIEW_REASON_FIELD_NUMBER: _ClassVar[int]
    SEGMENTATION_METHOD_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_ID_FIELD_NUMBER: _ClassVar[int]
    PIXEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    image: str
    folder: str
    page: int
    box: _containers.RepeatedScalarFieldContainer[float]
    area: float
    radius: float
    holes: int
    touches_border: bool
    metadata: _struct_pb2.Struct
    sax_word: str
    sax_shift: int
    confidence: float
    review_reason: str
    segmentation_method: str
    external_id: str
    pixel_size: float
    size: Size
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., image: _Optional[str] = ..., folder: _Optional[str] = ..., page: _Optional[int] = ..., box: _Optional[_Iterable[float]] = ..., area: _Optional[float] = ..., radius: _Optional[float] = ..., holes: _Optional[int] = ..., touches_border: _Optional[bool] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., sax_word: _Optional[str] = ..., sax_shift: _Optional[int] = ..., confidence: _Optional[float] = ..., review_reason: _Optional[str] = ..., segmentation_method: _Optional[str] = ..., external_id: _Optional[str] = ..., pixel_size: _Optional[float] = ..., size: _Optional[_Union[Size, _Mapping]] = ...) -> None: ...

class Size(_message.Message):
    __slots__ = ("length", "breadth", "perimeter", "area")
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    BREADTH_FIELD_NUMBER: _ClassVar[int]
    PERIMETER_FIELD_NUMBER: _ClassVar[int]
    AREA_FIELD_NUMBER: _ClassVar[int]
    length: float
    breadth: float
    perimeter: float
    area: float
    def __init__(self, length: _Optional[float] = ..., breadth: _Optional[float] = ..., perimeter: _Optional[float] = ..., area: _Optional[float] = ...) -> None: ...

class ShapeData(_message.Message):
    __slots__ = ("id", "outline", "series", "thumbnail", "thumbnail_box", "image_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    THUMBNAIL_FIELD_NUMBER: _ClassVar[int]
    THUMBNAIL_BOX_FIELD_NUMBER: _ClassVar[int]
    IMAGE_ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    outline: Outline
    series: _containers.RepeatedScalarFieldContainer[float]
    thumbnail: bytes
    thumbnail_box: _containers.RepeatedScalarFieldContainer[float]
    image_id: int
    def __init__(self, id: _Optional[int] = ..., outline: _Optional[_Union[Outline, _Mapping]] = ..., series: _Optional[_Iterable[float]] = ..., thumbnail: _Optional[bytes] = ..., thumbnail_box: _Optional[_Iterable[float]] = ..., image_id: _Optional[int] = ...) -> None: ...

class Match(_message.Message):
    __slots__ = ("shape", "distance", "angle", "mirrored", "scale", "shift", "query", "overlap", "query_segment", "segment", "offset")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    ANGLE_FIELD_NUMBER: _ClassVar[int]
    MIRRORED_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    QUERY_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    distance: float
    angle: float
    mirrored: bool
    scale: float
    shift: int
    query: int
    overlap: float
    query_segment: Segment
    segment: Segment
    offset: Point
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., distance: _Optional[float] = ..., angle: _Optional[float] = ..., mirrored: _Optional[bool] = ..., scale: _Optional[float] = ..., shift: _Optional[int] = ..., query: _Optional[int] = ..., overlap: _Optional[float] = ..., query_segment: _Optional[_Union[Segment, _Mapping]] = ..., segment: _Optional[_Union[Segment, _Mapping]] = ..., offset: _Optional[_Union[Point, _Mapping]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("start", "length")
    START_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    start: float
    length: float
    def __init__(self, start: _Optional[float] = ..., length: _Optional[float] = ...) -> None: ...

class Pair(_message.Message):
    __slots__ = ("a", "b", "distance", "angle", "mirrored", "scale", "shift", "overlap", "a_segment", "b_segment", "offset")
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    ANGLE_FIELD_NUMBER: _ClassVar[int]
    MIRRORED_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    A_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    B_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    a: Shape
    b: Shape
    distance: float
    angle: float
    mirrored: bool
    scale: float
    shift: int
    overlap: float
    a_segment: Segment
    b_segment: Segment
    offset: Point
    def __init__(self, a: _Optional[_Union[Shape, _Mapping]] = ..., b: _Optional[_Union[Shape, _Mapping]] = ..., distance: _Optional[float] = ..., angle: _Optional[float] = ..., mirrored: _Optional[bool] = ..., scale: _Optional[float] = ..., shift: _Optional[int] = ..., overlap: _Optional[float] = ..., a_segment: _Optional[_Union[Segment, _Mapping]] = ..., b_segment: _Optional[_Union[Segment, _Mapping]] = ..., offset: _Optional[_Union[Point, _Mapping]] = ...) -> None: ...

class Motif(_message.Message):
    __slots__ = ("centre", "members")
    CENTRE_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    centre: Shape
    members: _containers.RepeatedCompositeFieldContainer[Match]
    def __init__(self, centre: _Optional[_Union[Shape, _Mapping]] = ..., members: _Optional[_Iterable[_Union[Match, _Mapping]]] = ...) -> None: ...

class Discord(_message.Message):
    __slots__ = ("shape", "distance", "nearest")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    NEAREST_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    distance: float
    nearest: Match
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ..., distance: _Optional[float] = ..., nearest: _Optional[_Union[Match, _Mapping]] = ...) -> None: ...

class NewShape(_message.Message):
    __slots__ = ("outline", "series", "name", "metadata", "external_id")
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_ID_FIELD_NUMBER: _ClassVar[int]
    outline: Outline
    series: SeriesValues
    name: str
    metadata: _struct_pb2.Struct
    external_id: str
    def __init__(self, outline: _Optional[_Union[Outline, _Mapping]] = ..., series: _Optional[_Union[SeriesValues, _Mapping]] = ..., name: _Optional[str] = ..., metadata: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., external_id: _Optional[str] = ...) -> None: ...

class SqlColumn(_message.Message):
    __slots__ = ("name", "type")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ...) -> None: ...
