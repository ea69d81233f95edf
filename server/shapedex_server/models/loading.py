"""Download and loading of a pretrained model."""

import json
import math
import os
import threading
import time
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput, Unavailable

_LOAD_LOCK = threading.Lock()
_RETRY_SECONDS = 30  # A failed download can take this long, which every page of an add would otherwise wait for.
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # of ImageNet, as both models expect


_failures: dict[str, tuple[float, str]] = {}
"""By source: the `time.monotonic` from which loading is tried again, and the last error's message."""


class ModelSpec(NamedTuple):
    """A model on the Hugging Face hub, and the environment variable that names another one or a local directory."""

    repository: str
    revision: str
    class_name: str
    """Its class in transformers."""
    environment_variable: str
    config_json: str = "{}"
    """Overrides of its configuration, as JSON so that the tuple is hashable."""

    @property
    def source(self) -> str:
        """The directory or `repository@revision` of the weights that are used."""
        return os.environ.get(self.environment_variable) or f"{self.repository}@{self.revision}"


def is_vision_installed() -> bool:
    """Return whether the packages of the `vision` extra are installed, without importing them."""
    return bool(find_spec("torch") and find_spec("transformers"))


def require_vision(feature_name: str) -> None:
    """Raise `InvalidInput`, saying that `feature_name` needs the extra, unless it is installed."""
    if not is_vision_installed():
        raise InvalidInput(
            f"{feature_name} needs the vision extra where the store is open, and on any Dask workers: "
            'in a clone, run pip install ".[vision]"'
        )


def load_model(spec: ModelSpec) -> Any:
    """Return the model of `spec` in evaluation mode, on a GPU if there is one. It is downloaded and loaded once."""
    require_vision(f"the model {spec.repository}")
    with _LOAD_LOCK:
        retry_time, message = _failures.get(spec.source, (-math.inf, ""))
        if time.monotonic() >= retry_time:
            try:
                return _load_source(spec, spec.source)
            except Exception as error:  # The hub's client, its HTTP library and safetensors share no exception type.
                message = str(error).partition("\n")[0]
                _failures[spec.source] = time.monotonic() + _RETRY_SECONDS, message
    raise Unavailable(
        f"the model {spec.source} could not be loaded ({message}). Download {spec.repository} from the Hugging Face "
        f"hub on a machine with network access, and set {spec.environment_variable} to its directory"
    )


def to_model_input(images: np.ndarray, model: Any) -> Any:
    """Return `(n, height, width, 3)` uint8 RGB `images` as a normalised tensor on the device of `model`."""
    import torch

    return torch.from_numpy((images / np.float32(255) - _MEAN) / _STD).permute(0, 3, 1, 2).to(model.device)


@cache
def _load_source(spec: ModelSpec, source: str) -> Any:
    import torch

    transformers = import_module("transformers")
    name, _, revision = (source, "", "") if os.path.isdir(source) else source.partition("@")  # noqa: PTH112
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It warns that SAM's checkpoint also has the weights for video.
    # This hides the bar for reading the weights. The download's bar is the hub's, and remains.
    tqdm_hook = transformers.logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        model = getattr(transformers, spec.class_name).from_pretrained(
            name, revision=revision or "main", use_safetensors=True, dtype=torch.float32, **json.loads(spec.config_json)
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(tqdm_hook)
    return model.eval().to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
