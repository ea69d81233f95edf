import shapedex
from shapedex_server.models import sam2
from support.prompt_suite import check_prompts


def test_prompts_correct_and_add_figures_with_one_encoding(require_model, tmp_path, monkeypatch):
    require_model(sam2.SAM2)
    encoded_shapes, encode_image = [], sam2.encode_image
    monkeypatch.setattr(
        sam2, "encode_image", lambda pixels: encoded_shapes.append(pixels.shape) or encode_image(pixels)
    )
    with shapedex.connect(tmp_path / "store.duckdb") as db:
        check_prompts(db, tmp_path / "plate.png")
    assert encoded_shapes == [(400, 600, 3)]
