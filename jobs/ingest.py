"""`ray job submit -- python jobs/ingest.py PATH --out STORE`: see `rsx traces ingest`."""

import sys

from rsx_ray.cli.main import run

if __name__ == "__main__":
    run(["traces", "ingest", *sys.argv[1:]])
