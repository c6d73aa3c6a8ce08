"""`ray job submit -- python jobs/extract.py roads --imagery PATH --out DIR`: see `rsx extract`."""

import sys

from rsx_ray.cli.main import run

if __name__ == "__main__":
    run(["extract", *sys.argv[1:]])
