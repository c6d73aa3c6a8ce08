import json
import signal
import subprocess
import time

from tests.helpers import RSX, rsx


def test_the_demo_resumes_after_an_interruption_and_maps_the_town(tmp_path):
    def checkpointed():
        files = tmp_path.glob("training/checkpoints/*/checkpoint_manager_snapshot.json")
        return any('"step"' in file.read_text() for file in files)

    with subprocess.Popen([RSX, "demo", "--out", tmp_path], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not checkpointed():
            time.sleep(0.2)
        first.send_signal(signal.SIGTERM)
    assert not (tmp_path / "training/model").exists()

    [early] = tmp_path.glob("training/checkpoints/*/checkpoint_*/state.pt")

    second = rsx("demo", "--out", tmp_path)
    assert second.returncode == 0, second.stderr
    assert "Resuming from step 100." in second.stderr
    assert len(set(tmp_path.glob("training/checkpoints/*/checkpoint_*/state.pt")) - {early}) == 1
    printed = dict(line.split(maxsplit=1) for line in second.stdout.splitlines())
    assert float(printed["apls"]) > 0.9
    assert float(printed["buildings_f1"]) > 0.8
    assert json.loads((tmp_path / "map/run.json").read_text())["tiles"]["on_ray"]
    assert printed["report"] == str(tmp_path / "map/report.html")
