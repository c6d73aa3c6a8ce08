"""A driver that fails unless two nodes' gradients are one worker's on the same global batch."""

import sys
import tempfile

import numpy as np
import ray.train
import ray.train.torch
import torch

from rsx_ray.engine.cluster import connected
from rsx_ray.engine.loop import make_data_parallel
from rsx_ray.nets import device
from rsx_ray.tasks.config import load_config
from rsx_ray.tasks.roads import task
from rsx_ray.tasks.shards import open_shards


def gradients(config, batch, wrap):
    device.select_dtype = lambda _: torch.float32
    torch.manual_seed(0)
    learner = task.learner(config, torch.device("cpu"), wrap)
    for module in learner.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # its statistics are each worker's own
            module.eval().train = lambda mode: None
    learner.step(batch)
    return torch.cat([p.grad.ravel() for p in learner.network.parameters()]).numpy()


def loop(run):
    rank = ray.train.get_context().get_world_rank()
    half = {name: values[rank::2] for name, values in run["batch"].items()}
    found = gradients(run["config"], half, make_data_parallel)
    nodes = [None, None]
    torch.distributed.all_gather_object(nodes, ray.get_runtime_context().get_node_id())
    error = np.linalg.norm(found - run["expected"]) / np.linalg.norm(run["expected"])
    assert nodes[0] != nodes[1]
    assert error < 1e-4, error


if __name__ == "__main__":
    changes = ["model.pretrained=false", "model.gte=true", "loss.iou=1", "crops.size_px=128"]
    shards = open_shards(sys.argv[1], "roads", {"resolution_m": 1.0})
    config = task.settled(load_config({"task": "roads"}, changes), shards.filled)
    batch = task.sampler(config).training(next(shards.train.read([0])), np.random.default_rng(0))
    batch["mask"][::2, :70] = 255  # one worker knows much less than the other
    run = {"config": config, "batch": batch, "expected": gradients(config, batch, lambda n: n)}
    with connected(sys.argv[2]), tempfile.TemporaryDirectory() as folder:
        ray.train.torch.TorchTrainer(
            loop,
            train_loop_config=run,
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=folder),
        ).fit()
