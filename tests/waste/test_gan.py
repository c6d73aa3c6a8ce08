import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio
from sklearn.metrics.pairwise import polynomial_kernel
from torch import nn
from torch.nn import functional

from rsx_ray.nets.waste import likeness
from rsx_ray.nets.waste.cslbp import CsLbp
from rsx_ray.nets.waste.diffaugment import augmented, turned
from rsx_ray.nets.waste.gan import LATENT, Doubling, Gan
from rsx_ray.nets.waste.gan_learner import GanLearner, gradient_penalty
from rsx_ray.nets.waste.settings import Game, GanArchitecture, Texture
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.gan import task
from tests.helpers import ROOT

CPU = torch.device("cpu")


def noise(count, side=64, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), np.uint8)


def learner(texture=None, seed=0, **game):
    torch.manual_seed(seed)
    return GanLearner(Gan(GanArchitecture(width=4), 64), Game(**game), texture or Texture(), CPU)


def weights(network):
    return torch.cat([each.detach().flatten() for each in network.parameters()])


def test_a_code_worked_by_hand():
    """East − west is 0.6, and north − south −0.4. On the diagonals a corner weighs 0.5 and its
    two neighbours 0.207: north-east − south-west is 0.041, north-west − south-east −0.057."""
    grey = torch.tensor([[0.6, 0.1, 0.5], [0.2, 0.9, 0.8], [0.5, 0.5, 0.3]]).expand(1, 3, 3, 3)
    assert CsLbp(Texture()).codes(grey).item() == 0b0011
    assert CsLbp(Texture(threshold=0.05)).codes(grey).item() == 0b0001
    assert CsLbp(Texture()).codes(1 - grey).item() == 0b1100


def test_green_counts_four_times_and_blue_twice():
    image = torch.zeros(1, 3, 3, 3)
    image[0, 1, 1, 2], image[0, 2, 1, 0] = 0.25, 0.3  # east 4 × 0.25, west 2 × 0.3
    assert CsLbp(Texture()).bits(image)[0, 0].item() == 1
    image[0, 0, 1, 0] = 0.4
    assert CsLbp(Texture()).bits(image)[0, 0].item() == 0


@given(st.integers(0, 999), st.sampled_from([4, 8, 12]), st.sampled_from([1, 1.5, 2]))
def test_codes_are_those_of_scipys_interpolation(seed, points, radius):
    image, reach = np.random.default_rng(seed).random((3, 7, 7), np.float32), math.ceil(radius)
    grey = (image[0] + 4 * image[1] + 2 * image[2]) / 7
    y, x = np.mgrid[reach : 7 - reach, reach : 7 - reach]
    ring = [
        map_coordinates(
            grey, (y - radius * np.sin(a), x + radius * np.cos(a)), order=1, mode="nearest"
        )
        for a in np.arange(points) * 2 * np.pi / points
    ]
    expected = sum(2**i * (ring[i] - ring[i + points // 2] > 0.01) for i in range(points // 2))
    found = CsLbp(Texture(points=points, radius_px=radius)).codes(torch.tensor(image)[None])
    np.testing.assert_array_equal(found[0], expected)


def test_soft_codes_converge_to_hard_ones():
    images, cslbp = likeness.as_images(noise(2, 34)), CsLbp(Texture())
    codes, blocks = cslbp.codes(images), cslbp.histograms(images)
    errors = [(cslbp.codes(images, s) - codes).abs().mean() for s in (0.1, 0.01, 1e-3, 1e-6)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-3
    np.testing.assert_allclose(cslbp.histograms(images, 1e-7), blocks, atol=1e-3)
    counted = np.bincount(codes[1, :8, 8:16].int().flatten(), minlength=16) / 64
    np.testing.assert_allclose(blocks[1, 1], counted)


@pytest.mark.parametrize("compare", ["histograms", "codes"])
def test_the_texture_term_alone_trains_a_generator(compare):
    torch.manual_seed(0)
    generator, cslbp = Gan(GanArchitecture(width=4), 64).generator, CsLbp(Texture(compare=compare))
    stripes = (torch.arange(64) // 2 % 2).float().expand(2, 3, 64, 64)
    latents, losses = torch.randn(2, LATENT), []
    optimiser = torch.optim.Adam(generator.parameters(), 3e-3)
    for _ in range(15):
        losses.append(cslbp.loss((generator(latents) + 1) / 2, stripes))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.9 * losses[0]


def test_the_texture_term_changes_the_generators_step_and_not_the_critics():
    with_it, without = [], []
    for kept, weight in ((with_it, 100), (without, 0)):
        each = learner(Texture(weight=weight))
        each.step({"image": noise(4)})
        kept += weights(each.network.generator), weights(each.network.critic)
    assert not torch.equal(with_it[0], without[0])
    assert torch.equal(with_it[1], without[1])


def test_the_penalty_of_a_linear_critic():
    critic = nn.Sequential(nn.Flatten(), nn.Linear(48, 1))
    found = gradient_penalty(critic, torch.rand(5, 3, 4, 4), torch.rand(5, 3, 4, 4))
    assert found.item() == pytest.approx((critic[1].weight.norm().item() - 1) ** 2)


def test_doubling_is_repeating_and_convolving():
    layer, x = Doubling(3, 4), torch.randn(2, 3, 5, 5)
    expected = functional.conv2d(functional.interpolate(x, scale_factor=2), layer.weight, padding=1)
    torch.testing.assert_close(layer(x), expected)


def test_augmentation_has_a_gradient_and_turns_give_eight_views():
    images = torch.rand(200, 3, 16, 16, requires_grad=True)
    augmented(images, 1).square().sum().backward()
    assert (images.grad != 0).float().mean() > 0.9
    square = torch.arange(4.0).view(1, 1, 2, 2).expand(200, 1, 2, 2)
    assert len(turned(square).unique(dim=0)) == 8


def test_a_gan_learns_a_colour_and_its_average_follows():
    each, green = learner(learning_rate=3e-3, critic_steps=1, augment=0), np.zeros_like(noise(4))
    green[:] = (40, 200, 90)
    before = each.network.chips(4, 0).mean((0, 1, 2))
    for _ in range(40):
        each.step({"image": green})
    after = each.network.chips(4, 0).mean((0, 1, 2))
    assert np.abs(after - green[0, 0, 0]).sum() < 0.6 * np.abs(before - green[0, 0, 0]).sum()
    assert not torch.equal(weights(each.network.averaged), weights(each.network.generator))
    restored = learner(seed=1)
    restored.load_state_dict(each.state_dict())
    np.testing.assert_array_equal(restored.network.chips(2, 5), each.network.chips(2, 5))


@pytest.mark.parametrize("size_px", [64, 256])
@pytest.mark.parametrize("preset", sorted(path.name for path in ROOT.glob("configs/gan*")))
def test_every_preset_takes_a_step(preset, size_px):
    config = load_config(ROOT / "configs" / preset, ["model.width=4", f"data.size_px={size_px}"])
    each = task.learner(config, CPU, None)
    assert all(value.isfinite() for value in each.step({"image": noise(2, size_px)}).values())
    assert each.network.chips(1, 0).shape == (1, size_px, size_px, 3)
    if config.game.clip:
        assert weights(each.network.critic).abs().max() <= config.game.clip


def test_the_studys_layers():
    def kernels(network):
        return [m.kernel_size[0] for m in network if isinstance(m, nn.Conv2d | nn.ConvTranspose2d)]

    paper = GanArchitecture("paper", 4)
    study, plain = Gan(paper, 64), Gan(replace(paper, network="plain"), 64)
    assert (kernels(study.generator), kernels(study.critic)) == ([3] * 6, [3] * 4)
    assert (kernels(plain.generator), kernels(plain.critic)) == ([5] * 5, [5] * 4)


def test_kid_is_the_unbiased_kernel_distance():
    a, b = np.random.default_rng(0).normal(size=(2, 300, 8))
    off = ~np.eye(300, dtype=bool)
    within = polynomial_kernel(a)[off].mean() + polynomial_kernel(b + 1)[off].mean()
    assert likeness.kid(a, b + 1) == pytest.approx(within - 2 * polynomial_kernel(a, b + 1).mean())
    assert abs(likeness.kid(a, b)) < 0.02
    assert likeness.diversity(a / 2, a) == pytest.approx(0.5)


def test_the_nearest_chip_by_scikit_image():
    ours, real = noise(3, 8), noise(70, 8, seed=1)
    index, mse = likeness.nearest(ours, real)
    errors = np.array([[mean_squared_error(a, b) for b in real] for a in ours])
    np.testing.assert_array_equal(index, errors.argmin(axis=1))
    np.testing.assert_allclose(mse, errors.min(axis=1), rtol=1e-5)
    assert likeness.psnr(mse)[0] == pytest.approx(peak_signal_noise_ratio(real[index[0]], ours[0]))


def test_a_turned_and_tinted_copy_is_near_and_other_ground_is_not(town):
    real = np.stack([town.rgb[at : at + 64, :64] for at in range(0, 640, 64)])
    other = np.stack([town.rgb[at : at + 64, 300:364] for at in range(0, 640, 64)])
    copies = (np.rot90(real, 1, (1, 2))[:, ::-1] * 0.8 + noise(10) / 20 + 9).astype(np.uint8)
    originals = likeness.Originals(real)
    assert originals.copied(copies).all()
    assert not originals.copied(other).any()
