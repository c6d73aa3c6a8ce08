"""Settings and readers for short training runs."""

import json
import re

SMALL_BATCHES = ["train.batch_size=2", "crops.size_px=64", "crops.per_tile=32", "train.val_tiles=1"]


def read_checkpoint_step(output_directory):
    """Return the step of the newest registered checkpoint, or 0."""
    paths = output_directory.glob("checkpoints/*/checkpoint_manager_snapshot.json")
    steps = [step for path in paths for step in re.findall(r'"step":\s*(\d+)', path.read_text())]
    return max(map(int, steps), default=0)


def read_card(output_directory):
    return json.loads((output_directory / "model/card.json").read_text())
