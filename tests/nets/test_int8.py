import platform

import numpy as np
import pytest
import torch
from torch.nn import functional

from rsx_ray.nets import int8
from rsx_ray.nets.device import CPU
from rsx_ray.nets.encoders import colour_matrix, encoder
from rsx_ray.nets.networks import trained_network
from rsx_ray.nets.predictor import RoadPredictor
from rsx_ray.tasks.models import read_model

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")


def rgba(town, side):
    return np.dstack([town.rgb[:side, :side], np.full((side, side), 255, np.uint8)])


def test_the_starters_roads_are_those_of_floats(town):
    image = rgba(town, 384)
    image[:100, :150] = 0
    quick, exact = (
        RoadPredictor(trained_network(read_model(None, "roads")), int8=each)(image).probability
        for each in (True, False)
    )
    assert not np.array_equal(quick, exact)
    assert ((quick > 127) & (exact > 127)).sum() / ((quick > 127) | (exact > 127)).sum() > 0.96


@pytest.mark.parametrize("name", ["resnet18", "resnet34"])
def test_any_resnet_whose_statistics_are_settled(town, name):
    torch.manual_seed(0)
    network, image = encoder(name, False, [4, 16]), torch.tensor(rgba(town, 128))[None]
    pixels = functional.linear(image.float(), colour_matrix()).permute(0, 3, 1, 2)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                layer.weight.uniform_(-0.5, 1)
                layer.bias.normal_(0, 0.3)
        network(pixels)
        exact = network.eval()(pixels)
        quick = int8.Int8ResNet(network, colour_matrix(), torch.float32)(image.permute(0, 3, 1, 2))
    for ours, theirs in zip(quick, exact, strict=True):
        assert np.corrcoef(ours.flatten(), theirs.flatten())[0, 1] > 0.95


@pytest.mark.parametrize("name", ["resnet18d", "resnet50", "seresnet18", "resnetblur18", "slim"])
def test_other_encoders_stay_in_floats(name):
    assert not int8.can_run(encoder(name, False, [4, 8, 16]), CPU)


def test_pooling_is_torchs():
    x = torch.randint(0, 256, (1, 3, 10, 14), dtype=torch.uint8)
    assert torch.equal(int8._pooled(x), functional.max_pool2d(x.float(), 3, 2, 1).byte())
