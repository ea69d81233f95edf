from shapedex_proto.v1 import rows_pb2 as _rows_pb2
from shapedex_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Linkage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LINKAGE_UNSPECIFIED: _ClassVar[Linkage]
    LINKAGE_AVERAGE: _ClassVar[Linkage]
    LINKAGE_COMPLETE: _ClassVar[Linkage]
    LINKAGE_SINGLE: _ClassVar[Linkage]
    LINKAGE_WARD: _ClassVar[Linkage]
LINKAGE_UNSPECIFIED: Linkage
LINKAGE_AVERAGE: Linkage
LINKAGE_COMPLETE: Linkage
LINKAGE_SINGLE: Linkage
LINKAGE_WARD: Linkage

class Label(_message.Message):
    __slots__ = ("text", "integer", "number", "boolean")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    number: float
    boolean: bool
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., boolean: _Optional[bool] = ...) -> None: ...

class Exclusions(_message.Message):
    __slots__ = ("low_confidence_count", "unlabelled_count", "singleton_labels")
    LOW_CONFIDENCE_COUNT_FIELD_NUMBER: _ClassVar[int]
    UNLABELLED_COUNT_FIELD_NUMBER: _ClassVar[int]
    SINGLETON_LABELS_FIELD_NUMBER: _ClassVar[int]
    low_confidence_count: int
    unlabelled_count: int
    singleton_labels: _containers.RepeatedCompositeFieldContainer[Label]
    def __init__(self, low_confidence_count: _Optional[int] = ..., unlabelled_count: _Optional[int] = ..., singleton_labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ...) -> None: ...

class MatchColumns(_message.Message):
    __slots__ = ("a", "b", "distances", "angles", "mirrored", "scales", "shifts")
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    ANGLES_FIELD_NUMBER: _ClassVar[int]
    MIRRORED_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    SHIFTS_FIELD_NUMBER: _ClassVar[int]
    a: _containers.RepeatedScalarFieldContainer[int]
    b: _containers.RepeatedScalarFieldContainer[int]
    distances: _containers.RepeatedScalarFieldContainer[float]
    angles: _containers.RepeatedScalarFieldContainer[float]
    mirrored: _containers.RepeatedScalarFieldContainer[bool]
    scales: _containers.RepeatedScalarFieldContainer[float]
    shifts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, a: _Optional[_Iterable[int]] = ..., b: _Optional[_Iterable[int]] = ..., distances: _Optional[_Iterable[float]] = ..., angles: _Optional[_Iterable[float]] = ..., mirrored: _Optional[_Iterable[bool]] = ..., scales: _Optional[_Iterable[float]] = ..., shifts: _Optional[_Iterable[int]] = ...) -> None: ...

class GroupTest(_message.Message):
    __slots__ = ("groups", "f_statistic", "r_squared", "p_value", "adjusted_p_value")
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    F_STATISTIC_FIELD_NUMBER: _ClassVar[int]
    R_SQUARED_FIELD_NUMBER: _ClassVar[int]
    P_VALUE_FIELD_NUMBER: _ClassVar[int]
    ADJUSTED_P_VALUE_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedScalarFieldContainer[int]
    f_statistic: float
    r_squared: float
    p_value: float
    adjusted_p_value: float
    def __init__(self, groups: _Optional[_Iterable[int]] = ..., f_statistic: _Optional[float] = ..., r_squared: _Optional[float] = ..., p_value: _Optional[float] = ..., adjusted_p_value: _Optional[float] = ...) -> None: ...

class MeanShape(_message.Message):
    __slots__ = ("label", "shape_count", "outline")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    SHAPE_COUNT_FIELD_NUMBER: _ClassVar[int]
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    label: Label
    shape_count: int
    outline: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, label: _Optional[_Union[Label, _Mapping]] = ..., shape_count: _Optional[int] = ..., outline: _Optional[_Iterable[float]] = ...) -> None: ...

class Measurement(_message.Message):
    __slots__ = ("unit", "length", "breadth", "perimeter", "area", "net_area", "aspect_ratio", "circularity", "roundness", "solidity", "convexity")
    UNIT_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    BREADTH_FIELD_NUMBER: _ClassVar[int]
    PERIMETER_FIELD_NUMBER: _ClassVar[int]
    AREA_FIELD_NUMBER: _ClassVar[int]
    NET_AREA_FIELD_NUMBER: _ClassVar[int]
    ASPECT_RATIO_FIELD_NUMBER: _ClassVar[int]
    CIRCULARITY_FIELD_NUMBER: _ClassVar[int]
    ROUNDNESS_FIELD_NUMBER: _ClassVar[int]
    SOLIDITY_FIELD_NUMBER: _ClassVar[int]
    CONVEXITY_FIELD_NUMBER: _ClassVar[int]
    unit: str
    length: float
    breadth: float
    perimeter: float
    area: float
    net_area: float
    aspect_ratio: float
    circularity: float
    roundness: float
    solidity: float
    convexity: float
    def __init__(self, unit: _Optional[str] = ..., length: _Optional[float] = ..., breadth: _Optional[float] = ..., perimeter: _Optional[float] = ..., area: _Optional[float] = ..., net_area: _Optional[float] = ..., aspect_ratio: _Optional[float] = ..., circularity: _Optional[float] = ..., roundness: _Optional[float] = ..., solidity: _Optional[float] = ..., convexity: _Optional[float] = ...) -> None: ...

class MeasureShapesRequest(_message.Message):
    __slots__ = ("collection", "options", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class MeasureShapesResponse(_message.Message):
    __slots__ = ("answer", "measurements", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    MEASUREMENTS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    measurements: _containers.RepeatedCompositeFieldContainer[Measurement]
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., measurements: _Optional[_Iterable[_Union[Measurement, _Mapping]]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class ComputeDistanceMatrixRequest(_message.Message):
    __slots__ = ("collection", "options", "ranking", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class ComputeDistanceMatrixResponse(_message.Message):
    __slots__ = ("answer", "exclusions", "distances", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    exclusions: Exclusions
    distances: _containers.RepeatedScalarFieldContainer[float]
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., distances: _Optional[_Iterable[float]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class ClusterShapesRequest(_message.Message):
    __slots__ = ("collection", "options", "ranking", "cluster_count", "linkage", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_COUNT_FIELD_NUMBER: _ClassVar[int]
    LINKAGE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    cluster_count: int
    linkage: Linkage
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., cluster_count: _Optional[int] = ..., linkage: _Optional[_Union[Linkage, str]] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class ClusterShapesResponse(_message.Message):
    __slots__ = ("answer", "exclusions", "linkage", "matches", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    LINKAGE_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    exclusions: Exclusions
    linkage: _containers.RepeatedScalarFieldContainer[float]
    matches: MatchColumns
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., linkage: _Optional[_Iterable[float]] = ..., matches: _Optional[_Union[MatchColumns, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class FitMorphospaceRequest(_message.Message):
    __slots__ = ("collection", "options", "component_count", "by", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    COMPONENT_COUNT_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    component_count: int
    by: str
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., component_count: _Optional[int] = ..., by: _Optional[str] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class FitMorphospaceResponse(_message.Message):
    __slots__ = ("answer", "exclusions", "labels", "groups", "scores", "explained_variance_ratios", "mean_outline", "components", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_VARIANCE_RATIOS_FIELD_NUMBER: _ClassVar[int]
    MEAN_OUTLINE_FIELD_NUMBER: _ClassVar[int]
    COMPONENTS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    exclusions: Exclusions
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    groups: _containers.RepeatedScalarFieldContainer[int]
    scores: _containers.RepeatedScalarFieldContainer[float]
    explained_variance_ratios: _containers.RepeatedScalarFieldContainer[float]
    mean_outline: _containers.RepeatedScalarFieldContainer[float]
    components: _containers.RepeatedScalarFieldContainer[float]
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., groups: _Optional[_Iterable[int]] = ..., scores: _Optional[_Iterable[float]] = ..., explained_variance_ratios: _Optional[_Iterable[float]] = ..., mean_outline: _Optional[_Iterable[float]] = ..., components: _Optional[_Iterable[float]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class ComputeMeanShapesRequest(_message.Message):
    __slots__ = ("collection", "options", "by")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    by: str
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., by: _Optional[str] = ...) -> None: ...

class ComputeMeanShapesResponse(_message.Message):
    __slots__ = ("exclusions", "means", "progress")
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    MEANS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    exclusions: Exclusions
    means: _containers.RepeatedCompositeFieldContainer[MeanShape]
    progress: _types_pb2.Progress
    def __init__(self, exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., means: _Optional[_Iterable[_Union[MeanShape, _Mapping]]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...

class CompareGroupsRequest(_message.Message):
    __slots__ = ("collection", "options", "ranking", "by", "permutation_count", "seed")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    PERMUTATION_COUNT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    by: str
    permutation_count: int
    seed: int
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., by: _Optional[str] = ..., permutation_count: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class CompareGroupsResponse(_message.Message):
    __slots__ = ("exclusions", "labels", "tests", "confusion_matrix", "progress")
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TESTS_FIELD_NUMBER: _ClassVar[int]
    CONFUSION_MATRIX_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    exclusions: Exclusions
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    tests: _containers.RepeatedCompositeFieldContainer[GroupTest]
    confusion_matrix: _containers.RepeatedScalarFieldContainer[int]
    progress: _types_pb2.Progress
    def __init__(self, exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., tests: _Optional[_Iterable[_Union[GroupTest, _Mapping]]] = ..., confusion_matrix: _Optional[_Iterable[int]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ...) -> None: ...

class ComputeFourierDescriptorsRequest(_message.Message):
    __slots__ = ("collection", "options", "harmonic_count", "align", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    HARMONIC_COUNT_FIELD_NUMBER: _ClassVar[int]
    ALIGN_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    harmonic_count: int
    align: bool
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., harmonic_count: _Optional[int] = ..., align: _Optional[bool] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class ComputeFourierDescriptorsResponse(_message.Message):
    __slots__ = ("answer", "exclusions", "coefficients", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    COEFFICIENTS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    exclusions: Exclusions
    coefficients: _containers.RepeatedScalarFieldContainer[float]
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., coefficients: _Optional[_Iterable[float]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...

class ClassifyShapesRequest(_message.Message):
    __slots__ = ("collection", "options", "ranking", "by", "queries", "seed", "encoding")
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    collection: str
    options: _types_pb2.Options
    ranking: _types_pb2.Ranking
    by: str
    queries: _containers.RepeatedCompositeFieldContainer[_types_pb2.Queries]
    seed: int
    encoding: _rows_pb2.Encoding
    def __init__(self, collection: _Optional[str] = ..., options: _Optional[_Union[_types_pb2.Options, _Mapping]] = ..., ranking: _Optional[_Union[_types_pb2.Ranking, _Mapping]] = ..., by: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[_types_pb2.Queries, _Mapping]]] = ..., seed: _Optional[int] = ..., encoding: _Optional[_Union[_rows_pb2.Encoding, str]] = ...) -> None: ...

class ClassifyShapesResponse(_message.Message):
    __slots__ = ("answer", "exclusions", "labels", "groups", "probabilities", "novel", "matches", "progress", "shapes")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIONS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    NOVEL_FIELD_NUMBER: _ClassVar[int]
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    answer: _types_pb2.Answer
    exclusions: Exclusions
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    groups: _containers.RepeatedScalarFieldContainer[int]
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    novel: _containers.RepeatedScalarFieldContainer[bool]
    matches: MatchColumns
    progress: _types_pb2.Progress
    shapes: _containers.RepeatedCompositeFieldContainer[_rows_pb2.Shape]
    def __init__(self, answer: _Optional[_Union[_types_pb2.Answer, _Mapping]] = ..., exclusions: _Optional[_Union[Exclusions, _Mapping]] = ..., labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., groups: _Optional[_Iterable[int]] = ..., probabilities: _Optional[_Iterable[float]] = ..., novel: _Optional[_Iterable[bool]] = ..., matches: _Optional[_Union[MatchColumns, _Mapping]] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., shapes: _Optional[_Iterable[_Union[_rows_pb2.Shape, _Mapping]]] = ...) -> None: ...
