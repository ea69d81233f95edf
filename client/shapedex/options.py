"""The query options. Each is declared once, and signatures, docstrings, CLI options and SQL parameters derive from it.

To add an option, add a field to a request message and a line to one of these classes.
"""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_origin

Method = Literal["exact", "projection"]
Grouping = Literal["centre", "linked"]
Linkage = Literal["average", "complete", "single", "ward"]
ImageMethod = Literal["copy", "signature"]


class QueryOption(NamedTuple):
    """The declaration of one option. `name`, `type` and `choices` are filled in from its annotation."""

    help: str
    default: Any = None
    """None leaves the value to the server."""
    metavar: str | None = None
    name: str = ""
    type: type = str
    """`bool`, `int`, `float` or `str`."""
    choices: tuple[str, ...] = ()


class MetricOptions(TypedDict, total=False):
    """The keyword-only options of `search` and `search_many`, which the other shape queries inherit."""

    max_rotation: Annotated[
        float | None, QueryOption("The maximum rotation of a match, from 0 to 180 degrees.", None, "DEGREES")
    ]
    shortlist: Annotated[
        int | None,
        QueryOption("The number of candidates that an approximate metric compares; by default it grows with k."),
    ]
    band: Annotated[float | None, QueryOption("The DTW band, as a fraction of the series length; 0.02 by default.")]
    appearance_weight: Annotated[
        float | None,
        QueryOption("The weight of appearance in the combined metric, from 0 to 1; 0.7 by default.", None, "WEIGHT"),
    ]


class ShapeOptions(MetricOptions, total=False):
    """The options of every shape query."""

    mirror: Annotated[bool, QueryOption("Whether mirror images match.", True)]
    where: Annotated[str | None, QueryOption("A SQL condition on columns and metadata keys.", None, "SQL")]
    metric: Annotated[
        str, QueryOption("euclidean, dtw, elastic, partial, appearance or combined.", "euclidean", "NAME")
    ]


class NeighbourOptions(ShapeOptions, total=False):
    """The options of the queries that compare stored shapes with each other."""

    across: Annotated[
        str | None, QueryOption("A metadata key or column, such as folder, in which two shapes differ.", None, "KEY")
    ]


class PairOptions(NeighbourOptions, total=False):
    """The options of the queries that support random projection."""

    rounds: Annotated[int | None, QueryOption("The number of projection rounds; 30 by default.")]
    seed: Annotated[int, QueryOption("The random seed of projection.", 0)]
    time_budget: Annotated[
        float | None,
        QueryOption("The time in seconds after which projection returns a partial result.", None, "SECONDS"),
    ]


class _AllShapeOptions(PairOptions, total=False):
    """Adds the options that methods list explicitly, because they are positional or belong to one method."""

    k: Annotated[int | None, QueryOption("The maximum row count; 10 by default, or all within the threshold.")]
    threshold: Annotated[float | None, QueryOption("The maximum distance of a match under the metric, inclusive.")]
    context: Annotated[bool, QueryOption("Whether to re-rank by the collection's neighbour graph.")]
    method: Annotated[Method, QueryOption("The pair search algorithm. Projection may miss pairs.")]
    grouping: Annotated[Grouping, QueryOption("Groups around a centre, or linked groups, which may chain.")]
    each: Annotated[int | None, QueryOption("Return this many matches for every shape.", None, "N")]
    other_where: Annotated[
        str | None, QueryOption("The condition on the other collection, if it differs.", None, "SQL")
    ]
    by: Annotated[str | None, QueryOption("The metadata key or column, such as folder, with the labels.", None, "KEY")]
    cluster_count: Annotated[
        int | None, QueryOption("The number of clusters; by default, that with the best silhouette.")
    ]
    linkage: Annotated[Linkage, QueryOption("How the distance between two clusters is computed.")]
    component_count: Annotated[int, QueryOption("The number of principal components.")]
    harmonic_count: Annotated[int, QueryOption("The number of harmonics.")]
    sample: Annotated[int | None, QueryOption("The number of shapes to sample; 1,000 by default.")]


class AlignmentOptions(TypedDict, total=False):
    """The options of the analyses that superimpose outlines."""

    where: Annotated[str | None, QueryOption("A SQL condition on columns and metadata keys.", None, "SQL")]
    mirror: Annotated[bool, QueryOption("Whether an outline may be reflected to align it.", True)]


class FourierOptions(TypedDict, total=False):
    """The options of `compute_fourier_descriptors`."""

    where: Annotated[str | None, QueryOption("A SQL condition on columns and metadata keys.", None, "SQL")]
    align: Annotated[bool, QueryOption("Whether to rotate a shape by 180° if it is then nearer to the mean.", False)]
    mirror: Annotated[bool, QueryOption("Whether to reflect a shape likewise. It implies align.", False)]


class ComparisonOptions(ShapeOptions, total=False):
    """The options of `compare_groups`."""

    permutation_count: Annotated[int, QueryOption("The number of random permutations of the labels.", 999)]
    seed: Annotated[int, QueryOption("The random seed of the permutations and the folds.", 0)]


class ClassificationOptions(MetricOptions, total=False):
    """The options of `classify_shape` and `classify_shapes`."""

    k: Annotated[int | None, QueryOption("The maximum number of labels for a query; all by default.")]
    mirror: Annotated[bool, QueryOption("Whether mirror images match.", True)]
    where: Annotated[str | None, QueryOption("A SQL condition that selects the training shapes.", None, "SQL")]
    metric: Annotated[str, QueryOption("The metric of the nearest neighbours.", "elastic", "NAME")]
    seed: Annotated[int, QueryOption("The random seed of the calibration sample and the folds.", 0)]


class ImageOptions(TypedDict, total=False):
    """The options of every image query."""

    method: Annotated[
        ImageMethod,
        QueryOption("copy finds rotated, cropped and edited copies; signature compares pulse signatures.", "copy"),
    ]
    where: Annotated[str | None, QueryOption("A SQL condition on image columns and metadata keys.", None, "SQL")]


class SimilarImageOptions(ImageOptions, total=False):
    """The options of `similar_images`."""

    gamma: Annotated[
        float | None, QueryOption("The minimum similarity at which signature trees merge; 0.8 by default.")
    ]
    phi: Annotated[float | None, QueryOption("The pruning ratio of the approximate signature tree search.")]


class _AllImageOptions(SimilarImageOptions, total=False):
    k: Annotated[int | None, QueryOption("The maximum row count; by default 10 images, or all groups.")]
    threshold: Annotated[float | None, QueryOption("The minimum score of a match; identical images score 1.")]


def get_query_options(method: Callable[..., Any]) -> list[QueryOption]:
    """Return the options of a query method, such as `Collection.pairs`, in the order of its signature."""
    return cast("Any", method).query_options


def expand_options[Function: Callable[..., Any]](method: Function) -> Function:
    """Decorate a method that ends in `**options: Unpack[…]`.

    Type checkers read that annotation. For `help()`, its keys become keyword-only parameters, and the help of every
    option is appended to the docstring's `Args`. The method receives each key with its default, and no unknown keyword.
    """
    signature = inspect.signature(method, annotation_format=Format.FORWARDREF)
    *parameters, variadic = signature.parameters.values()
    [option_class] = get_args(variadic.annotation)
    shared_class = _AllImageOptions if option_class in (ImageOptions, SimilarImageOptions) else _AllShapeOptions
    declarations = shared_class.__annotations__ | option_class.__annotations__
    defaults = {}
    for name, annotation in option_class.__annotations__.items():
        value_type, option = get_args(annotation)
        defaults[name] = option.default
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=value_type)
        )
    names = {parameter.name for parameter in parameters}
    options = [
        _create_option(parameter, declarations[parameter.name])
        for parameter in parameters
        if parameter.name in declarations
    ]

    @functools.wraps(method)
    def call_with_defaults(*args: Any, **kwargs: Any) -> Any:
        if unknown := kwargs.keys() - names:
            raise TypeError(f"{method.__qualname__}() got an unexpected keyword argument {min(unknown)!r}")
        return method(*args, **defaults | kwargs)

    docstring = inspect.getdoc(method) or ""
    entries = "".join(f"\n    {option.name}: {option.help}" for option in options)
    call_with_defaults.__doc__ = docstring + ("" if "\nArgs:" in docstring else "\n\nArgs:") + entries
    vars(call_with_defaults).update(__signature__=signature.replace(parameters=parameters), query_options=options)
    return cast("Function", call_with_defaults)


def _create_option(parameter: inspect.Parameter, annotation: Any) -> QueryOption:
    value_type, option = get_args(annotation)
    option = option._replace(name=parameter.name, default=parameter.default)
    if get_origin(value_type) is Literal:
        return option._replace(choices=get_args(value_type))
    return option._replace(type=(get_args(value_type) or [value_type])[0])
