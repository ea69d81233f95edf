"""Find repeated shapes in image collections, at any rotation, size or mirroring.

>>> with shapedex.connect("shapes.duckdb") as db:
...     moths = db.create_collection("moths")
...     moths.add("photos/")
...     for motif in moths.motifs():
...         print(motif.centre.name, len(motif.members))
"""

from shapedex.collection import Collection
from shapedex.database import Database, connect
from shapedex.results.add_report import AddReport, Failure
from shapedex.results.annotations import Annotation, Annotations
from shapedex.results.base import Result
from shapedex.results.groups import Classification, Classifications, GroupComparison, GroupTest, Prediction
from shapedex.results.images import (
    DuplicateGroup,
    Duplicates,
    Image,
    ImageMatch,
    ImageMatches,
    NotDuplicatePair,
    NotDuplicatePairs,
)
from shapedex.results.morphometrics import (
    Clusters,
    DistanceMatrix,
    FourierDescriptors,
    MeanShape,
    MeanShapes,
    Measurement,
    Measurements,
    Morphospace,
)
from shapedex.results.segments import PartialMatch, PartialPair, Segment
from shapedex.results.shapes import Discord, Discords, Match, Matches, Motif, Motifs, Pair, Pairs, Searches, Shapes
from shapedex.shape import Shape, Size
from shapedex_proto.common.errors import (
    AlreadyExists,
    Cancelled,
    Error,
    InvalidInput,
    LimitExceeded,
    NotFound,
    Overloaded,
    PermissionDenied,
    StoreError,
    Timeout,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "AddReport",
    "AlreadyExists",
    "Annotation",
    "Annotations",
    "Cancelled",
    "Classification",
    "Classifications",
    "Clusters",
    "Collection",
    "Database",
    "Discord",
    "Discords",
    "DistanceMatrix",
    "DuplicateGroup",
    "Duplicates",
    "Error",
    "Failure",
    "FourierDescriptors",
    "GroupComparison",
    "GroupTest",
    "Image",
    "ImageMatch",
    "ImageMatches",
    "InvalidInput",
    "LimitExceeded",
    "Match",
    "Matches",
    "MeanShape",
    "MeanShapes",
    "Measurement",
    "Measurements",
    "Morphospace",
    "Motif",
    "Motifs",
    "NotDuplicatePair",
    "NotDuplicatePairs",
    "NotFound",
    "Overloaded",
    "Pair",
    "Pairs",
    "PartialMatch",
    "PartialPair",
    "PermissionDenied",
    "Prediction",
    "Result",
    "Searches",
    "Segment",
    "Shape",
    "Shapes",
    "Size",
    "StoreError",
    "Timeout",
    "Unauthenticated",
    "Unavailable",
    "connect",
]
