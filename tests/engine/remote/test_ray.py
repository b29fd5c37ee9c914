"""Real Ray clusters, on loopback alone."""

import json
import os
import signal
import subprocess
from pathlib import Path
from subprocess import PIPE

import pytest

from beamcli.engine.remote.ray_cluster import private_cluster
from tests.cli.test_long_jobs import BEAMCLI, sentences


@pytest.fixture
def two_nodes():
    with private_cluster():
        from ray.cluster_utils import Cluster

        cluster, small = Cluster(), {"num_cpus": 1, "object_store_memory": 100 << 20}
        try:
            cluster.add_node(**small, include_dashboard=False)
            yield cluster, cluster.add_node(**small)
        finally:
            cluster.shutdown()


def workers_of(node):
    raylet = node.all_processes["raylet"][0].process.pid
    children = " ".join(
        path.read_text() for path in Path(f"/proc/{raylet}/task").glob("*/children")
    )
    pids = map(int, children.split())
    return [pid for pid in pids if b"ray::Worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@pytest.mark.slow
def test_a_worker_and_then_a_node_die_and_no_line_is_lost(two_nodes, echo, tmp_path):
    cluster, second = two_nodes
    assert cluster.address.startswith("127.0.0.1:")
    lines = sentences(6000)
    (tmp_path / "in").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    command = [*BEAMCLI, "decode", tmp_path / "in", "-m", echo, "-b", "1", "-f", "jsonl"]
    records = []
    # The job waits for this reader, so it is still under way at each death.
    with subprocess.Popen(
        [*command, "--ray", cluster.address], stdout=PIPE, stderr=PIPE
    ) as process:
        for line in process.stdout:
            records.append(json.loads(line))
            if len(records) == 600:
                (worker,) = workers_of(cluster.head_node)
                os.kill(worker, signal.SIGKILL)
            if len(records) == 3000:
                cluster.remove_node(second, allow_graceful=False)
        err = process.stderr.read().decode()
    assert process.returncode == 0, err
    assert "a worker was lost" in err
    assert [(record["id"], record["hypotheses"][0]["text"]) for record in records] == list(
        enumerate(lines)
    )


@pytest.mark.slow
def test_a_local_cluster_sweeps_and_scores(echo, tmp_path):
    (tmp_path / "in").write_text("a b c d\nd c b a\n")
    (tmp_path / "bans").write_text("é\n", "utf-8")
    flags = "sweep-beam in --ref in --beams 2 --methods raw --ban-file bans -f json"
    command = [*BEAMCLI, *flags.split(), "-m", echo, "--ray", "local", "--device", "cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert (report["signature"]["device"], round(report["rows"][0]["bleu"])) == ("ray:cpu", 100)
