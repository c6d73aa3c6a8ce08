import numpy as np
import pytest
import torch

from rsx_ray import RsxError
from rsx_ray.nets.augment import UNKNOWN, Augment, recolour
from rsx_ray.nets.bundle import Bundle
from rsx_ray.nets.networks import create_network
from rsx_ray.tasks.base import get_task
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.models import write_model
from tests.nets.test_nets import stripes

SMALL = {"encoder": "slim", "width": 8}


def settled(task, *changes):
    values = {"task": task, "model": SMALL, "train": {"steps": 40}}
    config = load_config(values, ["optimiser.learning_rate=0.01", *changes])
    get_task(task).check(config)
    return get_task(task).settled(config, {"image"})


def trained(config, batch):
    torch.manual_seed(0)
    learner = get_task(config.task).learner(config, torch.device("cpu"), lambda network: network)
    for _ in range(config.train.steps):
        learner.step(batch)
    return learner


def untrained(folder, config):
    write_model(Bundle.of(create_network(config.model), config.card()), str(folder))
    return f"teacher.model={folder}"


@pytest.mark.parametrize("task", ["roads", "buildings"])
def test_a_teacher_alone_teaches_what_it_learnt(task, tmp_path):
    labelled = stripes() | {"boundary": 1 - stripes()["mask"]}
    config = settled(task)
    write_model(Bundle.of(trained(config, labelled).network, config.card()), str(tmp_path))
    unknown = np.full_like(labelled["mask"], UNKNOWN)
    unlabelled = labelled | {"mask": unknown, "boundary": unknown}
    student = trained(settled(task, f"teacher.model={tmp_path}"), unlabelled)
    assert student.scores(student.validate(labelled)[0])["iou"] > 0.8


def test_a_new_teacher_in_the_same_folder_changes_the_config(tmp_path):
    first, second = (settled("roads", untrained(tmp_path, settled("roads"))) for _ in range(2))
    assert first.teacher.model == second.teacher.model
    assert first != second


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.resolution_m=0.5", "resolution_m: is 0.5, and 1.0 in the teacher"),
        ("model.network=linknet", "cannot teach a linknet"),
        ("teacher.model=nowhere", "nowhere has no card.json"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(change, message, tmp_path):
    with pytest.raises(RsxError, match=message):
        settled("roads", untrained(tmp_path, settled("roads")), change)


def test_a_teacher_with_other_inputs_is_refused(tmp_path):
    both = settled("roads").changed({"model.inputs": ["imagery", "traces"]})
    with pytest.raises(RsxError, match="the teacher's are imagery and traces"):
        settled("roads", untrained(tmp_path, both))


def test_any_hue_leaves_grey_alone():
    only_hue = Augment(colour=0, grey_share=0, sharpness=0, hue_share=1)
    rgb, rng = np.array([[[90, 90, 90], [160, 80, 80]]], np.uint8), np.random.default_rng(0)
    grey, red = np.concatenate([recolour(rgb, only_hue, rng) for _ in range(20)]).swapaxes(0, 1)
    assert (grey == 90).all()
    assert set(red.argmax(axis=1)) == {0, 1, 2}
