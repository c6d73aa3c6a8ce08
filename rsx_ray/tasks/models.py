"""Model folders in storage, and the starter models in the package."""

from functools import lru_cache
from pathlib import Path

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.nets.bundle import CARD, WEIGHTS, Bundle


def read_model(folder: storage.PathLike | None, task: str) -> Bundle:
    """The model in `folder`, or the task's starter model."""
    starter = Path(__file__).parent / task / "starter"
    if not folder and not starter.is_dir():
        raise RsxError(f"There is no starter model for {task}. Train one with `rsx train`.")
    path = storage.absolute(folder or starter)
    if not storage.exists(f"{path}/{CARD}"):
        raise RsxError(
            f"{path}: is not a model folder (no {CARD}). Give the `model` folder that "
            f"`rsx train` wrote{', or leave --model out to use the starter' * starter.is_dir()}."
        )
    card, file = storage.read_json(f"{path}/{CARD}"), f"{path}/{WEIGHTS}"
    return Bundle.parse(path, card, _weights(file, storage.fingerprint(file)), task=task)


@lru_cache(maxsize=2)
def _weights(path: str, _fingerprint: str) -> bytes:
    """A run asks for its starting model and its teacher many times, perhaps from S3."""
    return storage.read_bytes(path)


def write_model(bundle: Bundle, folder: str) -> None:
    with storage.publishing(folder, seal=CARD) as draft:
        for name, contents in bundle.files().items():
            (draft / name).write_bytes(contents)
