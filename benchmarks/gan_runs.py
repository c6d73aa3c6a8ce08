"""Train many small GANs side by side on one device, with only what `rsx_ray.nets` needs.

Each takes the product's own step. On a GPU that step is recorded once and replayed on a stream of
its own, since one small GAN leaves most of the device idle.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from rsx_ray.nets.device import select_device
from rsx_ray.nets.waste.gan import Gan
from rsx_ray.nets.waste.gan_learner import GanLearner
from rsx_ray.nets.waste.settings import Game, GanArchitecture, Texture

WARM_UP = 3


@dataclass(frozen=True)
class Scale:
    width: int
    batch: int
    steps: int
    transfer_steps: int  # to twenty chips
    classifier_steps: int

    @classmethod
    def here(cls) -> "Scale":
        """The presets' own on a GPU, and what two cores can do in an hour."""
        gpu = torch.cuda.is_available()
        return cls(32, 32, 3000, 1000, 600) if gpu else cls(16, 16, 1000, 300, 150)


def preset(name: str, **changes: Mapping[str, Any]) -> dict[str, Any]:
    values = yaml.safe_load((Path(__file__).parents[1] / f"configs/{name}.yaml").read_text())
    return values | {key: values.get(key, {}) | its for key, its in changes.items()}


@dataclass
class Run:
    config: Mapping[str, Any]
    chips: np.ndarray
    chances: np.ndarray | None = None
    start: Gan | None = None
    seed: int = 0


def trained(runs: Sequence[Run], scale: Scale, steps: int | None = None) -> list[Gan]:
    networks, steppers = zip(*(_prepared(run, scale) for run in runs), strict=True)
    for _ in range((steps or scale.steps) - WARM_UP):
        for step in steppers:
            step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return list(networks)


def _prepared(run: Run, scale: Scale) -> tuple[Gan, Callable[[], object]]:
    torch.manual_seed(run.seed)
    device, config = select_device(), run.config
    network = Gan(GanArchitecture(width=scale.width, **config.get("model", {})), run.chips.shape[1])
    if run.start:
        network.load_state_dict(run.start.state_dict())
    game, texture = Game(**config.get("game", {})), Texture(**config.get("cslbp", {}))
    learner, chips = GanLearner(network, game, texture, device), torch.tensor(run.chips).to(device)
    chances = np.ones(len(chips)) if run.chances is None else run.chances
    limits = torch.tensor(chances.cumsum()[:-1] / chances.sum()).float().to(device)

    def step() -> None:
        learner.update(chips[torch.searchsorted(limits, torch.rand(scale.batch, device=device))])

    if device.type == "cpu":
        for _ in range(WARM_UP):
            step()
        return network, step
    for optimiser in learner.optimisers.values():
        optimiser.param_groups[0]["capturable"] = True
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP):
            step()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay(keeping: object = step) -> None:  # the graph uses the tensors that `step` holds
        with torch.cuda.stream(stream):
            graph.replay()

    return network, replay
