"""The `teacher` of a config: a larger model for the new one to imitate."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from rsx_ray.errors import RsxError
from rsx_ray.geo import storage
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.config import Strict
from rsx_ray.tasks.models import read_model

if TYPE_CHECKING:
    import torch

    from rsx_ray.nets.learner import MaskLearner


class Teacher(Strict):
    model: str | None = Field(None, description="A model folder that every worker can read.")
    weight: float = Field(2.0, gt=0, description="Weight of differing from its probabilities.")
    checksum: str = Field("", description="Filled in, so that a new teacher starts a new run.")

    @field_validator("model")
    @classmethod
    def _absolute(cls, model: str | None) -> str | None:
        return storage.absolute(model) if model else None


def _teacher(config: Any) -> Bundle | None:
    folder = config.teacher.model
    if folder and not storage.exists(f"{folder}/card.json"):
        raise RsxError(f"teacher.model: {folder} has no card.json. Give a run's `model` folder.")
    return read_model(folder, config.task) if folder else None


def check_teacher(config: Any) -> Bundle | None:
    """It must read the samples that are made for the new model."""
    if (teacher := _teacher(config)) is None:
        return None
    if config.model.network not in ("roadnet", "dense"):
        raise RsxError(f"teacher.model: cannot teach a {config.model.network} network. Drop it.")
    for key, ours, its in (
        ("data.resolution_m", config.data.resolution_m, teacher.card["resolution_m"]),
        ("model.network", config.model.network, type(config.model).of(teacher.card).network),
    ):
        if ours != its:
            raise RsxError(f"{key}: is {ours}, and {its} in the teacher. Make them the same.")
    return teacher


def with_teacher_settled(config: Any) -> Any:
    """Once the model's inputs are known."""
    if (teacher := check_teacher(config)) is None:
        return config
    ours, its = config.model.takes, type(config.model).of(teacher.card).takes
    if ours != its or ours == ("traces",):
        raise RsxError(
            f"model.inputs: are {' and '.join(ours)}, and the teacher's are {' and '.join(its)}. "
            "Make them the same, with imagery or a dsm among them."
        )
    named = config.teacher.model_copy(update={"checksum": teacher.checksum})
    return config.model_copy(update={"teacher": named})


def mask_learner(
    config: Any, network: torch.nn.Module, device: torch.device, wrap: Callable[[Any], Any]
) -> MaskLearner:
    from rsx_ray.nets.distilling import DistillingLearner
    from rsx_ray.nets.learner import MaskLearner
    from rsx_ray.nets.networks import trained_network

    parts = network, config.optimiser, config.loss
    how = {"steps": config.train.steps, "device": device, "wrap": wrap}
    if (teacher := _teacher(config)) is None:
        return MaskLearner(*parts, **how)
    learner = DistillingLearner(*parts, **how)
    return learner.taught_by(trained_network(teacher), config.teacher.weight)
