import pytest

from rsx_ray import prepare


@pytest.fixture(scope="session")
def shards(town, tmp_path_factory):
    """Road shards of the town, for training and for validation."""
    source = {"imagery": str(town.image), "labels": str(town.roads)}
    config = {"task": "roads", "data": {"train": source, "val": source}}
    return prepare(config, out=tmp_path_factory.mktemp("shards"))["shards"]
