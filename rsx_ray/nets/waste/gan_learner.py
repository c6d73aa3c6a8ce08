"""The GAN's training step: a Wasserstein game, with a CS-LBP term in the generator's loss."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from rsx_ray.nets.device import placed, sent
from rsx_ray.nets.waste.cslbp import CsLbp
from rsx_ray.nets.waste.diffaugment import augmented, turned
from rsx_ray.nets.waste.gan import LATENT, Gan
from rsx_ray.nets.waste.likeness import Features, contact_sheet, diversity, kid
from rsx_ray.nets.waste.settings import Game, Texture

SCORED_CHIPS, SHEET_SIDE = 256, 6


class GanLearner:
    precision = "float32"

    def __init__(self, network: Gan, game: Game, texture: Texture, device: torch.device) -> None:
        self.network, self._game, self._device = placed(network, device), game, device
        self._texture, self._texture_weight = CsLbp(texture).to(device), texture.weight
        self._steps = torch.zeros((), device=device)
        self.optimisers: dict[str, torch.optim.Optimizer] = {
            name: torch.optim.RMSprop(part.parameters(), game.learning_rate)
            if game.clip
            else torch.optim.Adam(part.parameters(), game.learning_rate, (0.0, 0.99), fused=True)
            for name, part in (("generator", network.generator), ("critic", network.critic))
        }
        self._own_noise()

    def step(self, batch: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        return self.update(sent(batch["image"], self._device))

    def update(self, chips: Tensor) -> dict[str, Tensor]:
        """The critic's updates, then the generator's. Nothing here waits for the device."""
        game, critic = self._game, self.network.critic
        real, figures = chips.permute(0, 3, 1, 2) / 127.5 - 1, {}
        critic.requires_grad_(True)
        for _ in range(game.critic_steps):
            with torch.no_grad():
                fake = self._judged(self._generated(len(real)))
            seen = self._judged(turned(real))
            figures["distance"] = critic(seen).mean() - critic(fake).mean()
            loss = -figures["distance"]
            if game.penalty:
                figures["penalty"] = gradient_penalty(critic, seen, fake)
                loss = loss + game.penalty * figures["penalty"]
            self._descend("critic", loss)
            for weights in critic.parameters() if game.clip else ():
                weights.data.clamp_(-game.clip, game.clip)

        critic.requires_grad_(False)
        fake = self._generated(len(real))
        loss = -critic(self._judged(fake)).mean()
        if self._texture_weight:
            figures["cslbp"] = self._texture.loss((fake + 1) / 2, (turned(real) + 1) / 2)
            loss = loss + self._texture_weight * figures["cslbp"]
        self._descend("generator", loss)
        self._average()
        return {name: value.detach() for name, value in {"loss": loss, **figures}.items()}

    def validate(self, batch: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"features": [self._features(batch["image"])]}, {}

    def scores(self, counts: Mapping[str, Any]) -> dict[str, float]:
        """Against the held-out chips, of which it takes two."""
        real = np.concatenate(counts["features"])
        if len(real) < 2:
            return {}
        generated = self._features(self.network.chips(SCORED_CHIPS, seed=0))
        distance = kid(generated, real)
        return {"kid": distance, "likeness": -distance, "diversity": diversity(generated, real)}

    def pictures(self) -> dict[str, np.ndarray]:
        return {"samples": contact_sheet(self.network.chips(SHEET_SIDE**2, seed=0), SHEET_SIDE)}

    def state_dict(self) -> dict[str, Any]:
        parts: dict[str, Any] = {"network": self.network, **self.optimisers}
        return {"steps": self._steps} | {name: part.state_dict() for name, part in parts.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        parts: dict[str, Any] = {"network": self.network, **self.optimisers}
        for name, part in parts.items():
            part.load_state_dict(state[name])
        self._steps.copy_(state["steps"])
        self._own_noise()

    @cached_property
    def _features(self) -> Features:
        return Features(self._device)

    def _own_noise(self) -> None:
        """Workers begin with one seed, for equal weights. Their latent vectors must differ."""
        rank = distributed.get_rank() if distributed.is_initialized() else 0
        entropy = np.random.SeedSequence([torch.initial_seed(), rank, int(self._steps)])
        torch.manual_seed(entropy.generate_state(1).item())

    def _generated(self, count: int) -> Tensor:
        return self.network.generator(torch.randn(count, LATENT, device=self._device))

    def _judged(self, images: Tensor) -> Tensor:
        return self.network.as_judged(augmented(images, self._game.augment))

    def _descend(self, name: str, loss: Tensor) -> None:
        """Gradients are averaged here: torch's wrapper cannot follow the penalty's second pass."""
        optimiser = self.optimisers[name]
        optimiser.zero_grad()
        loss.backward()
        if distributed.is_initialized() and distributed.get_world_size() > 1:
            gradients = [weights.grad for weights in optimiser.param_groups[0]["params"]]
            flat = torch.cat([each.flatten() for each in gradients]) / distributed.get_world_size()
            distributed.all_reduce(flat)
            for own, mean in zip(
                gradients, flat.split([g.numel() for g in gradients]), strict=True
            ):
                own.copy_(mean.view(own.shape))
        optimiser.step()

    @torch.no_grad()
    def _average(self) -> None:
        """The half-life grows from nothing, so that the first weights are soon forgotten."""
        self._steps += 1
        share = 1 - torch.exp2(-1 / (self._steps / 10).clamp(max=self._game.average_steps))
        averaged, latest = self.network.averaged.state_dict(), self.network.generator.state_dict()
        for name, values in averaged.items():
            if values.is_floating_point():
                values.lerp_(latest[name], share)


def gradient_penalty(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    """The squared distance of the critic's slope from 1 (Gulrajani et al., NeurIPS 2017)."""
    between = real.lerp(fake, torch.rand_like(real[:, :1, :1, :1])).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (torch.linalg.vector_norm(slope, dim=(1, 2, 3)) - 1).square().mean()
