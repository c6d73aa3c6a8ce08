"""`ray job submit -- python jobs/prepare.py CONFIG --out DIR`: see `rsx prepare`."""

import sys

from rsx_ray.cli.main import run

if __name__ == "__main__":
    run(["prepare", *sys.argv[1:]])
