"""YAML configs with KEY=VALUE overrides, and the keys that every task shares."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Annotated, Any, ClassVar, Self, TypeVar

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    model_validator,
)

from rsx_ray.errors import RsxError, redact
from rsx_ray.geo import storage
from rsx_ray.nets.bundle import Bundle
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.models import read_model
from rsx_ray.tasks.yaml_text import parse

T = TypeVar("T")  # a `type` statement would make each list a definition of its own in the schema
STARTER = "starter"
FINE_TUNING_RATE = 4e-4
OneOrMore = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def redefault(model: type[BaseModel], key: str, default: Any) -> Any:
    """For a subclass: the field `key`, with another default."""
    inherited = model.model_fields[key]
    limits = {name: value for limit in inherited.metadata for name, value in asdict(limit).items()}
    return Field(default, description=inherited.description, **limits)


class Sources[Source: Strict](Strict):
    """The `data` of a task that learns from labelled ground."""

    train: OneOrMore[Source] = Field([], description="One source, or a list of them.")
    val: OneOrMore[Source] = Field([], description="Sources like those of `train`.")
    val_share: float = Field(
        0.1, ge=0, le=0.5, description="With no `val`, the share of tiles held out, in blocks."
    )


class Train(Strict):
    steps: int = Field(4000, ge=1, description="Optimiser steps.")
    batch_size: int = Field(8, ge=1, description="Samples a step, on each worker.")
    workers: int | None = Field(
        None, ge=1, description="Data-parallel workers. Default: one a GPU, or else one."
    )
    gpu: bool | None = Field(
        None, description="`true` is `--device cuda`, and `false` is `cpu`. Default: `auto`."
    )
    checkpoint_steps: int = Field(500, ge=1, description="Validate and checkpoint this often.")
    val_tiles: int = Field(200, ge=0, description="Most tiles to validate on.")
    seed: int = Field(0, ge=0, description="Seeds the weights and the samples.")


class Range(Strict):
    """The values that a search may give a key. Set one of the four."""

    uniform: tuple[float, float] | None = None
    log: tuple[PositiveFloat, PositiveFloat] | None = None
    integers: tuple[int, int] | None = None
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if sum(map(bool, (self.uniform, self.log, self.integers, self.choice))) != 1:
            raise ValueError("needs one of uniform, log, integers and choice")
        if not self.choice and not self.extremes[0] < self.extremes[1]:
            raise ValueError("needs the lower end first")
        return self

    @property
    def extremes(self) -> Sequence[Any]:
        return self.uniform or self.log or self.integers or self.choice or ()


class Tune(Strict):
    spaces: OneOrMore[str] | None = Field(
        None, description="Shipped spaces. Default: none with `space`, else `learning_rate`."
    )
    space: dict[str, Range] = Field({}, description="Any keys, each with its range.")
    trials: int = Field(16, ge=0, description="Models to train. With 0, `start_from` is kept.")
    concurrent: int | None = Field(
        None,
        ge=1,
        description="Trials at a time. Default: as many as fit on the nodes that are up.",
    )
    decoder_trials: int = Field(40, ge=0, description="Decoder settings to try on the best model.")


class TaskConfig(Strict):
    later_keys: ClassVar[tuple[str, ...]] = ()
    """Keys newer than checkpoint format 1. At their defaults they are left out of a run's name."""
    former_defaults: ClassVar[dict[str, Any]] = {}
    """What later keys that now follow the data were fixed to, and still are in a run begun so."""

    task: str = Field(description="The kind of model.")
    shards: str | None = Field(
        None, description="A folder from `rsx prepare`, to train from in place of `data`."
    )
    start_from: str | None = Field(
        None, description="A model folder, or `starter`, to fine-tune from."
    )
    credit: str = Field("", description="Whose data this is. Goes on the model's card.")
    train: Train = Train()
    tune: Tune = Tune()

    def start(self) -> Bundle | None:
        """The model of `start_from`."""
        if self.start_from is None:
            return None
        return read_model(None if self.start_from == STARTER else self.start_from, self.task)

    def inherited(self, card: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """By section, the defaults of a config that starts from the model with this card."""
        return {
            "model": card["architecture"],
            "decoder": card["decoder"],
            "data": {"resolution_m": card["resolution_m"]},
            "optimiser": {"learning_rate": FINE_TUNING_RATE},
        }

    def first_stage(self) -> TaskConfig | None:
        """The config of a model to train before this one."""
        return None

    def after(self, model: str) -> TaskConfig:
        """What is left to train, once the first stage has made `model`."""
        return self.changed({"start_from": model})

    def changed(self, changes: Mapping[str, Any], name: str = "config") -> Any:
        """A checked copy with new values for these dotted keys."""
        values = self.model_dump(mode="json")
        for key, value in changes.items():
            _set(values, key, value)
        return validate(values, (), name)

    def card(self: Any) -> dict[str, Any]:
        """What a model of this config needs in order to map."""
        from rsx_ray.nets.encoders import MEAN, STD

        values = self.model_dump(mode="json")
        return {
            "task": self.task,
            "architecture": values["model"],
            "bands": ["red", "green", "blue"] if "imagery" in self.model.takes else [],
            "resolution_m": self.data.resolution_m,
            "normalisation": {"mean": MEAN, "std": STD},
            "decoder": values["decoder"],
        }

    def yaml(self) -> bytes:
        values = self.model_dump(mode="json", exclude={"tune"})
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True).encode()


def load_config(
    source: storage.PathLike | Mapping[str, Any], overrides: Iterable[str] = ()
) -> TaskConfig:
    """The config in a YAML file or a mapping, with `a.b=value` overrides applied."""
    if isinstance(source, Mapping):
        name, values = "config", deepcopy(dict(source))
    else:
        name = storage.absolute(source)
        values = parse(storage.read_bytes(name), name)
    if not isinstance(values, dict):
        raise RsxError(f"{name}: must be a YAML mapping, beginning for example `task: roads`.")
    config = validate(values, overrides, name)
    if start := config.start():
        # Heads follow the new labels.
        follow_data = {key.removeprefix("model.") for key in config.former_defaults}
        for section, defaults in config.inherited(start.card).items():
            kept = {key: value for key, value in defaults.items() if key not in follow_data}
            values[section] = kept | (values.get(section) or {})
        if config.start_from != STARTER:
            values["start_from"] = storage.absolute(values["start_from"])
        config = validate(values, (), name)
    return config


def validate(values: dict[str, Any], overrides: Iterable[str], name: str) -> TaskConfig:
    """`values`, which the overrides change, as the config of the task that they name."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise RsxError(
                f"{override}: an override looks like KEY=VALUE, such as train.steps=100."
            )
        _set(values, key, parse(text, override))
    if redact(repr(values)) != repr(values):  # a config is copied into logs and model cards
        raise RsxError(f"{name}: holds a password, key or signed URL. See `rsx docs storage`.")
    if "task" not in values:
        raise RsxError(f"{name}: names no task. Add `task: roads`.")
    try:
        return get_task(values["task"]).Config.model_validate(values)
    except ValidationError as error:
        unknown = ("extra_forbidden", "unexpected_keyword_argument")
        faults = [
            f"{'.'.join(map(str, e['loc']))}: {'unknown key' if e['type'] in unknown else e['msg']}"
            for e in error.errors()
        ]
        page = f"config-{values['task']}"
        raise RsxError(f"{name}: {'; '.join(faults)}. See `rsx docs {page}`.") from error


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = [int(part) if part.isdecimal() else part for part in key.split(".")]
    node: Any = values
    try:
        for part in parents:
            if isinstance(node, dict) and node.get(part) is None:
                node[part] = {}
            node = node[part]
        node[last] = value
    except (TypeError, IndexError) as error:
        raise RsxError(
            f"{key}: the config has no such place. "
            "Items of a list are numbered from 0, as in data.train.0.imagery."
        ) from error
