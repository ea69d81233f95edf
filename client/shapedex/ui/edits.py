"""The edits that the browser can request. Each is one write of the Python API, with the call that undoes it."""

from collections.abc import Callable
from typing import Any

from shapedex.collection import Collection
from shapedex.formatting import format_count
from shapedex.shape import Shape
from shapedex.ui.parameters import Parameters, format_millimetres
from shapedex.ui.session import Edit, Json, Session
from shapedex_proto.common.errors import InvalidInput, LimitExceeded, NotFound

_MAX_EDITS, _MAX_SELECTED_SHAPES = 200, 100_000
_OUTLINE_ARGUMENTS = ("outline", "positive_points", "negative_points", "box")


def apply_edit(session: Session, parameters: Parameters) -> Json:
    """Apply the edit `action`. A request that repeats a `request_id` returns the first result and writes nothing."""
    collection = session.get_writable_collection(parameters)
    action = _ACTIONS[parameters.get_choice("action", _ACTIONS)]
    if not (request_id := parameters.get_text("request_id")):
        raise InvalidInput("`request_id` is required")
    with session.write_lock:
        if not (edit := session.edits.get(request_id)):
            edit = action(session, collection, parameters)._replace(collection_name=collection.name)
            session.edits[request_id] = edit
            if len(session.edits) > _MAX_EDITS:
                del session.edits[next(iter(session.edits))]
    return {"description": edit.description, "shape_id": edit.shape_id}


def get_last_edit(session: Session, parameters: Parameters) -> Json:
    return {"edit": session.get_last_edit()}


def undo_edit(session: Session, parameters: Parameters) -> Json:
    """Undo the edit `request_id`, which must be the last one that can be undone."""
    request_id = parameters.get_text("request_id")
    with session.write_lock:
        edit = session.edits.get(request_id)
        if not (edit and edit.undo):
            raise NotFound("this edit was already undone, or can no longer be undone")
        if request_id != (session.get_last_edit() or {}).get("id"):
            raise InvalidInput("a later edit was made in another tab: reload, and undo that one first")
        try:
            edit.undo()
        except NotFound:  # Its shapes were deleted, and it must not block the earlier edits.
            session.edits[request_id] = edit._replace(undo=None)
            raise
        session.edits[request_id] = edit._replace(undo=None)
    return {"description": edit.description, "shape_id": edit.shape_id}


def _select_shapes(session: Session, collection: Collection, parameters: Parameters) -> list[Shape]:
    """Return the shapes `ids` or, with `expected_count`, all that pass the filter."""
    if "expected_count" not in parameters:
        return list(collection.get_shapes(parameters.get_list("ids", int)))
    if (expected_count := parameters.get_integer("expected_count")) > _MAX_SELECTED_SHAPES:
        raise LimitExceeded(f"an edit may change at most {_MAX_SELECTED_SHAPES:,} shapes: narrow the filter")
    shapes = collection.shapes(session.build_where(collection, parameters), page_size=expected_count + 1)
    if len(shapes) != expected_count:
        raise InvalidInput(f"the filter no longer selects {expected_count:,} shapes: reload the page")
    return list(shapes)


def _describe_shapes(shapes: list[Shape]) -> str:
    return shapes[0].name if len(shapes) == 1 else format_count(len(shapes), "shape")


def _read_reviewed_shapes(session: Session, collection: Collection) -> dict[int, bool]:
    """Return, for each confirmed, corrected or added shape, whether a person entered its outline."""
    rows = session.db.sql(f"""
        SELECT shape_id, outline IS NOT NULL FROM annotations
        WHERE collection_id = {session.read_catalog_entry(collection).id} AND (is_confirmed OR outline IS NOT NULL)
    """)
    return dict(list(rows))


def _get_outline_arguments(parameters: Parameters) -> dict[str, Any]:
    return {name: parameters[name] for name in _OUTLINE_ARGUMENTS if parameters.get(name)}


def _confirm_shapes(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    shapes, reviewed = _select_shapes(session, collection, parameters), _read_reviewed_shapes(session, collection)
    # Reverting a shape that was already reviewed would discard that earlier edit.
    ids = [shape.id for shape in shapes if shape.id not in reviewed]
    collection.confirm_shapes(ids)
    return Edit(
        f"Confirmed {_describe_shapes(shapes)}", lambda: collection.revert_annotations(shapes=ids), shapes[0].id
    )


def _reject_shapes(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    shapes = _select_shapes(session, collection, parameters)
    if array_shape := next((shape for shape in shapes if not shape.image), None):
        raise InvalidInput(
            f"{array_shape.name} was added as an array, so it could not be restored: remove it with `shapedex delete`"
        )
    collection.delete(ids := [shape.id for shape in shapes])
    description = f"Rejected {_describe_shapes(shapes)}"
    return Edit(description, lambda: collection.revert_annotations(shapes=ids, keep_outlines=True), ids[0])


def _label_shapes(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    if not (key := parameters.get_text("label_key").strip()):
        raise InvalidInput("`label_key` must be the name of a label, such as species")
    shapes, value = _select_shapes(session, collection, parameters), parameters.get("label_value")
    ids, previous = [shape.id for shape in shapes], [{key: shape.metadata.get(key)} for shape in shapes]
    collection.set_metadata(ids, {key: value})
    change = f"Removed {key} from" if value is None else f"Set {key} to {value} on"
    return Edit(f"{change} {_describe_shapes(shapes)}", lambda: collection.set_metadata(ids, previous), ids[0])


def _correct_outline(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    [shape] = collection.get_shapes(parameters.get_integer("id"))
    previous_outline, reviewed = shape.outline, _read_reviewed_shapes(session, collection)
    was_confirmed, was_corrected = shape.id in reviewed, reviewed.get(shape.id)
    collection.update_outline(shape.id, **_get_outline_arguments(parameters))

    def restore_outline() -> None:
        if was_corrected:
            collection.update_outline(shape.id, previous_outline)
            return
        collection.revert_annotations(shapes=shape.id)
        if was_confirmed:
            collection.confirm_shapes(shape.id)

    return Edit(f"Corrected {shape.name}", restore_outline, shape.id)


def _add_shape(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    shape = collection.add_shape(parameters.get_integer("image"), **_get_outline_arguments(parameters))
    return Edit(f"Added {shape.name}", lambda: collection.revert_annotations(shapes=shape.id), shape.id)


def _set_scale(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    image_id = parameters.get_integer("image")
    annotations = collection.list_annotations(image_id)
    sizes = [annotation.pixel_size for annotation in annotations if not annotation.is_orphaned]
    previous = format_millimetres(max(filter(None, sizes), default=None))
    pixel_size = collection.set_scale(image_id, parameters.get_list("line", list), parameters.get_text("length"))
    return Edit(
        f"Set the scale to {pixel_size:.4g} mm per pixel", lambda: collection.set_scale(image_id, pixel_size=previous)
    )


def _attach_annotation(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    [shape] = collection.get_shapes(parameters.get_integer("id"))
    collection.attach_annotation(orphan_id := parameters.get_integer("annotation"), shape.id)
    return Edit(f"Attached the annotation to {shape.name}", lambda: collection.restore_annotation(orphan_id))


def _discard_annotation(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    collection.discard_annotations(orphan_id := parameters.get_integer("annotation"))
    return Edit("Discarded the annotation", lambda: collection.restore_annotation(orphan_id))


def _mark_not_duplicates(session: Session, collection: Collection, parameters: Parameters) -> Edit:
    ids = parameters.get_integer("image"), parameters.get_integer("other_image")
    collection.mark_not_duplicates(*ids)
    return Edit("Marked two images as not duplicates", lambda: collection.unmark_not_duplicates(*ids))


_ACTIONS: dict[str, Callable[[Session, Collection, Parameters], Edit]] = {
    "confirm": _confirm_shapes,
    "reject": _reject_shapes,
    "label": _label_shapes,
    "correct": _correct_outline,
    "add": _add_shape,
    "scale": _set_scale,
    "attach": _attach_annotation,
    "discard": _discard_annotation,
    "not_duplicates": _mark_not_duplicates,
}
