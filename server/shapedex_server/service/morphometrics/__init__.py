"""The handlers of the morphometric calls."""

from shapedex_server.service.encoding import Handler
from shapedex_server.service.morphometrics import classification, distances, outlines

HANDLERS: dict[str, Handler] = {
    "MeasureShapes": outlines.measure_shapes,
    "FitMorphospace": outlines.fit_morphospace,
    "ComputeMeanShapes": outlines.compute_mean_shapes,
    "ComputeFourierDescriptors": outlines.compute_fourier_descriptors,
    "ComputeDistanceMatrix": distances.compute_distance_matrix,
    "ClusterShapes": distances.cluster_shapes,
    "CompareGroups": distances.compare_groups,
    "ClassifyShapes": classification.classify_shapes,
}
