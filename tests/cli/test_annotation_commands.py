"""The commands that label, correct, confirm and restore shapes."""

import json

from support.commands import run_cli
from support.plates import draw_plate, get_cell_centre, make_specimen


def list_rows(*arguments):
    return json.loads(run_cli(*arguments, "--format", "json").stdout)


def test_annotations_from_labelling_to_discarding(working_directory):
    draw_plate(3, 4, 5, 0).save("plate.png")
    run_cli("add", "moths", "plate.png")
    assignments = ["species=io", "mm=4.5", "voucher=007", 'year="1906"', "adult=true", "note=x"]
    assert run_cli("label", "moths", *assignments, "--where", "id < 3").stdout == "Labelled 2 shapes.\n"
    run_cli("label", "moths", "note=", "--id", 1)
    [row] = list_rows("sql", "SELECT metadata FROM shapes WHERE id = 1")
    assert row["metadata"] == {"species": "io", "mm": 4.5, "voucher": "007", "year": "1906", "adult": True}
    run_cli("label", "moths", "species=io", "--where", " ", status=2)
    run_cli("confirm", "moths", "--id", 1)
    outline = " ".join(f"{x},{y}" for x, y in make_specimen(9, get_cell_centre(1)))
    run_cli("update-outline", "moths", 2, "--outline", outline)
    draw_plate(0, 0, 0, 7).point(lambda value: 255 * (value < 128)).save("mask.png")
    assert run_cli("add-shape", "moths", "plate.png", "--mask", "mask.png").stdout == "Added shape 4, plate.png #4.\n"
    run_cli("delete", "moths", "--id", 3)
    assert "Excluded 1 deleted figure" in run_cli("add", "moths", "plate.png").stderr
    kinds = ["metadata, confirmed", "metadata, corrected", "added", "deleted"]
    assert [row["kinds"] for row in list_rows("annotations", "moths", "plate.png")] == kinds
    assert run_cli("revert", "moths", "plate.png").stdout == "Reverted 3 shapes.\n"

    draw_plate(12).save("plate.png")
    assert "Orphaned 2 annotations" in run_cli("add", "moths", "plate.png").stderr
    run_cli("annotations", "moths", "--attach", list_rows("annotations", "moths", "--orphaned")[0]["id"], 5)
    assert run_cli("annotations", "moths", "--discard-all").stdout == "Discarded 1 annotation.\n"
    assert [(row["figure"], row["is_orphaned"]) for row in list_rows("annotations", "moths")] == [("plate.png", False)]
