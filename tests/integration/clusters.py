"""Real Ray clusters on this machine, with a dashboard, token authentication and killable nodes."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.helpers import ROOT, RSX, free_port, is_listening

RAY = str(Path(sys.executable).with_name("ray"))
HEAD_NODE_ID = "f" * 51 + "0" * 5  # the id that FakeMultiNodeProvider expects
COMMAND_STAGES = (
    "initialization",
    "setup",
    "head_setup",
    "worker_setup",
    "head_start_ray",
    "worker_start_ray",
)
OBJECT_STORE_BYTES = 700_000_000


def kill_tree(process):
    """Send SIGKILL to `process` and its descendants."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)


def wait_until(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout_s} s"
        time.sleep(0.2)
    return result


def get_command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


class Command:
    """A background process, and the file that has its output."""

    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path

    @property
    def output(self):
        return self._log_path.read_text()

    def wait_until(self, condition):
        """Return the first true value of `condition()`, during which the process must run."""

        def check():
            has_ended = self.process.poll() is not None
            result = condition()
            assert result or not has_ended, self.output
            return result

        return wait_until(check)

    def wait_for_output(self, text, count=1):
        self.wait_until(lambda: self.output.count(text) >= count)

    def wait_for_exit(self, expected_status=0):
        """Return the output."""
        assert self.process.wait() == expected_status, self.output
        return self.output


class Cluster:
    """A head with no CPUs. `resize` adds nodes."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="rsx"))  # a socket's path must be short
        self.address = f"127.0.0.1:{free_port()}"
        self.dashboard_url = f"http://127.0.0.1:{free_port()}"
        self.nodes = []
        self._commands = []
        self.environment = os.environ | {
            "HOME": str(self.directory),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "PATH": f"{Path(RAY).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_health_check_period_ms": "1000",
            "RAY_enable_metrics_collection": "0",
        }

    def start_head(self, *options, **environment):
        # Without this file, a head asks cloud metadata addresses where it is running.
        (self.directory / "ray_bootstrap_config.yaml").write_text("{}")
        dashboard_port = int(self.dashboard_url.rpartition(":")[2])
        self.head = self.spawn(
            *(RAY, "start", "--head", "--block", "--num-cpus=0", *options),
            f"--port={self.address.rpartition(':')[2]}",
            f"--dashboard-port={dashboard_port}",
            f"--ray-client-server-port={free_port()}",
            f"--dashboard-agent-listen-port={free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--object-store-memory={OBJECT_STORE_BYTES}",
            f"--temp-dir={self.directory}/ray",
            **environment,
        )
        self.head.wait_for_output("--block")
        self.head.wait_until(lambda: is_listening(dashboard_port))

    def start_autoscaling_head(self, node_types):
        """Start Ray's autoscaler with no worker up. A node type is (resources, max_count)."""
        types = {"ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}}
        for name, (resources, max_count) in node_types.items():
            types[name] = {
                "resources": resources | {"object_store_memory": OBJECT_STORE_BYTES},
                "node_config": {},
                "min_workers": 0,
                "max_workers": max_count,
            }
        provider = {
            "type": "external",  # the type fake_multinode needs a file that Ray's wheel lacks
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": self.address,
            "head_node_id": HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        }
        config = {
            "cluster_name": "test",
            "max_workers": sum(max_count for _, max_count in node_types.values()),
            "idle_timeout_minutes": 30,
            "provider": provider,
            "head_node_type": "ray.head.default",
            "available_node_types": types,
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{stage}_commands": [] for stage in COMMAND_STAGES},
        }
        path = self.directory / "autoscaling.yaml"
        path.write_text(json.dumps(config))
        self.start_head(
            f"--autoscaling-config={path}",
            AUTOSCALER_UPDATE_INTERVAL_S="1",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=HEAD_NODE_ID,
        )

    def spawn(self, *arguments, **environment):
        log_path = self.directory / f"{len(self._commands)}.log"
        with log_path.open("w") as log:
            process = psutil.Popen(
                list(map(str, arguments)),
                env=self.environment | environment,
                cwd=ROOT,
                stdout=log,
                stderr=log,
            )
        self._commands.append(Command(process, log_path))
        return self._commands[-1]

    def add_node(self, gpu_count=0):
        """Add a node of one CPU."""
        node = self.spawn(
            sys.executable, Path(__file__).with_name("node.py"), self.address, gpu_count
        )
        node.wait_for_output("Joined from 127.0.0.1")
        self.nodes.append(node.process)

    def kill_node(self, node):
        self.nodes.remove(node)
        kill_tree(node)

    def resize(self, count):
        while len(self.nodes) > count:
            self.kill_node(self.nodes[-1])
        while len(self.nodes) < count:
            self.add_node()

    def find_workers(self, title):
        """Return (node, process) for each process of an added node whose title has `title`."""
        return [
            (node, child)
            for node in self.nodes
            for child in node.children(recursive=True)
            if title in get_command_line(child)
        ]

    def list_autoscaled_raylets(self):
        return [
            child
            for child in self.head.process.children(recursive=True)
            if "/raylet/raylet " in (line := get_command_line(child)) and HEAD_NODE_ID not in line
        ]

    def run_rsx(self, *arguments, **environment):
        """Start a driver on the head."""
        return self.spawn(RSX, *arguments, "--address", self.address, **environment)

    def submit_job(self, script, *arguments, upload=False):
        """Start `ray job submit` of `jobs/SCRIPT.py`, from the uploaded clone or from its path."""
        options = ["--working-dir", "."] if upload else []
        path = f"{'.' if upload else ROOT}/jobs/{script}.py"
        submit = RAY, "job", "submit", "--address", self.dashboard_url, *options
        return self.spawn(*submit, "--", "python", path, *arguments)

    def close(self):
        for command in reversed(self._commands):
            if command.process.poll() is None:
                kill_tree(command.process)
                with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    command.process.wait(30)
        shutil.rmtree(self.directory, ignore_errors=True)
