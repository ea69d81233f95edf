"""The page that lists annotations."""

from collections.abc import Iterable

from shapedex.formatting import format_count
from shapedex.report.page import Limits, Page, Properties
from shapedex.results.annotations import Annotation, Annotations


def build_annotations_page(result: Annotations, limits: Limits) -> Page:
    page = Page(f"Annotations in {result.origin.collection.title}", format_count(len(result), "annotation"))
    for heading, is_orphaned in ("Orphaned", True), ("Attached", False):
        if annotations := [annotation for annotation in result if annotation.is_orphaned == is_orphaned]:
            page.file_lists[heading] = describe_annotations(annotations[: limits.max_failures])
            page.add_truncation_note(limits.max_failures, len(annotations), f"{heading.lower()} annotations")
    return page


def describe_annotations(annotations: Iterable[Annotation]) -> Properties:
    """Return the subject and the content of each of `annotations`, as entries of `Page.file_lists`."""
    entries = []
    for annotation in annotations:
        values = [f"{key}: {value}" for key, value in annotation.metadata.items() if value is not None]
        values += [kind for kind in annotation.kinds if kind != "metadata"]
        subject = annotation.name or f"{annotation.image}, page {annotation.page}"
        entries.append((subject, f"{'; '.join(values)} (annotation {annotation.id})"))
    return entries
