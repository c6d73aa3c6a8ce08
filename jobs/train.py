"""`ray job submit -- python jobs/train.py CONFIG --out DIR`: see `rsx train`."""

import sys

from rsx_ray.cli.main import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
