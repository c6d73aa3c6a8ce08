"""No package ships KubeRay's CRDs, so of its own fields only our invariants are checked."""

import json
import re
import shlex
from importlib.metadata import distribution

import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.session import Session
from botocore.validate import validate_parameters

from tests.helpers import ROOT

CLUSTER, JOB, AWS = (
    yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())
    for name in ("raycluster", "rayjob", "aws")
)
HEAD, WORKERS = CLUSTER["spec"]["headGroupSpec"], CLUSTER["spec"]["workerGroupSpecs"]
DOCKERFILE = (ROOT / "cluster/Dockerfile").read_text()


@pytest.mark.parametrize("group", [HEAD, *WORKERS])
def test_pods_fit_the_kubernetes_schema(group):
    metadata = {"name": "ray", **group["template"].get("metadata", {})}
    pod = {"apiVersion": "v1", "kind": "Pod", **group["template"], "metadata": metadata}
    kubernetes_validate.validate(pod, "1.33", strict=True)
    assert pod["spec"]["restartPolicy"] == "Never"  # as autoscaler v2 requires
    assert all(isinstance(value, str) for value in group["rayStartParams"].values())
    assert not any("env" in container for container in pod["spec"]["containers"])


def test_the_kuberay_cluster_is_closed_and_scales_on_spot_gpus():
    spec = CLUSTER["spec"]
    assert f"\nray=={spec['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["enableInTreeAutoscaling"]
    assert HEAD.keys() == {"serviceType", "rayStartParams", "template"}
    assert (HEAD["serviceType"], HEAD["rayStartParams"]["num-cpus"]) == ("ClusterIP", "0")
    assert "spot" not in HEAD["template"]["spec"]["nodeSelector"].values()
    assert HEAD["template"]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    for group in WORKERS:
        pod = group["template"]["spec"]
        assert 0 < group["minReplicas"] <= group["replicas"] < group["maxReplicas"]
        assert "spot" in pod["nodeSelector"].values()
        assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]


def test_the_job_runs_a_script_of_the_image_on_the_same_cluster():
    assert JOB["spec"]["rayClusterSpec"] == CLUSTER["spec"]
    assert JOB["spec"]["shutdownAfterJobFinishes"]
    workdir = re.search(r"^WORKDIR (.+)", DOCKERFILE, re.MULTILINE)[1]
    script = shlex.split(JOB["spec"]["entrypoint"])[1].removeprefix(f"{workdir}/")
    copied = " ".join(re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)).split()
    assert script.partition("/")[0] in copied
    assert all((ROOT / name).exists() for name in [script, *copied])


def test_the_launcher_file_fits_the_schemas_of_ray_and_ec2():
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(AWS, json.loads(schema.read_text()))
    request = Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in AWS["available_node_types"].values():
        validate_parameters({"MinCount": 1, "MaxCount": 1, **node["node_config"]}, request)


def test_the_launchers_cluster_is_closed_and_scales_on_spot_nodes():
    assert AWS["auth_mode"] == "token"
    assert "security_group" not in AWS["provider"]  # the default admits only SSH
    assert {"--dashboard-host=127.0.0.1", "--num-cpus=0"} <= set(
        AWS["head_start_ray_commands"][-1].split()
    )
    for name, node in AWS["available_node_types"].items():
        is_head = name == AWS["head_node_type"]
        assert (node["resources"].get("CPU") == 0) == is_head
        assert ("InstanceMarketOptions" in node["node_config"]) != is_head
        assert "IamInstanceProfile" in node["node_config"]


def test_the_image_finds_a_driver_mounted_as_gke_mounts_it():
    assert re.search(r"^ENV .*LD_LIBRARY_PATH=/usr/local/nvidia/lib64", DOCKERFILE, re.MULTILINE)


def test_no_file_holds_a_secret():
    for file in (ROOT / "cluster").iterdir():
        assert not re.search("AKIA|ACCESS_KEY|AUTH_TOKEN|kind: Secret", file.read_text()), file
