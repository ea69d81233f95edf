import shutil
from pathlib import Path

from PIL import Image

from support.commands import run_cli
from support.guides import VISION_GUIDE, check_guide, run_python_fragments


def test_the_guide_to_linking_photographs(dinov2, working_directory):
    run_cli("demo")
    check_guide(VISION_GUIDE)


def test_python_fragments_run(segmentation_models, working_directory):
    run_cli("demo")
    for name in ("three-photographs", "three-masks"):
        Path(name).mkdir()
    figure = Image.open("shapedex-demo/plate-1.jpg").crop((48, 130, 408, 440))
    figure.save("three-photographs/1.jpg")
    figure.convert("L").point(lambda level: 255 * (level < 200)).save("three-masks/1.png")
    shutil.copytree("three-photographs", "field")
    assert run_python_fragments(requires_vision=True) >= 2
