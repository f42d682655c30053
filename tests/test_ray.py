"""Precompute on a Ray cluster."""

import secrets
import shutil
import subprocess

import numpy as np
import psutil
import pytest

from cache_tools import UserError, open_cache
from tests.serving import wait_for
from tests.support import BIN, DE_EN, SAMPLE, precompute, tree

ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture
def two_nodes(monkeypatch):
    """The cluster and its second node. Each has one core."""
    for name, value in (ON_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex()}).items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    yield cluster, cluster.add_node(num_cpus=1)
    cluster.shutdown()


def start(teacher, out, limit, *options):
    arguments = [SAMPLE, *DE_EN, "--teacher", teacher, "--out", out, "--limit", limit, "--tail-rank", 16, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([BIN / "precompute-logits", *map(str, arguments)], **pipes)


def busy_workers(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [child for child in raylet.children(recursive=True) if "_Worker.do" in "".join(child.cmdline())]


def test_a_node_that_is_killed_costs_nothing_and_either_resumes_the_other(two_nodes, teacher, tmp_path):
    (cluster, second), out = two_nodes, tmp_path / "cluster"
    alone = precompute(teacher, tmp_path / "alone", "--tail-rank", 16, limit=1200)
    job = start(teacher, out, 1200, "--ray", cluster.address)
    wait_for(lambda: job.poll() is not None or (out / "zarr.json").exists())
    [worker] = wait_for(lambda: job.poll() is not None or busy_workers(second))
    worker.kill()
    cluster.remove_node(second, allow_graceful=False)
    stdout, stderr = job.communicate(timeout=300)
    assert job.returncode == 0 and "A worker was lost" in stderr and stdout.count("\n") == 1, stderr
    assert tree(out) == tree(alone)

    shutil.rmtree(out / "records/000003")
    assert tree(precompute(teacher, out, "--tail-rank", 16, limit=1200)) == tree(alone)
    shutil.rmtree(alone / "records/000002")
    assert start(teacher, alone, 1200, "--ray", cluster.address).wait(300) == 0 and tree(alone) == tree(out)


def test_a_local_cluster_listens_on_loopback_alone(teacher, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    job = start(teacher, tmp_path / "c", 60, "--ray", "local", "--workers", 2)
    wait_for(lambda: job.poll() is not None or (tmp_path / "c").exists())
    sockets = [one for child in psutil.Process(job.pid).children(recursive=True) for one in child.net_connections()]
    addresses = {one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.status == "LISTEN"}
    assert job.wait(300) == 0 and addresses == {"127.0.0.1"}
    for own, expected in zip(open_cache(tmp_path / "c"), open_cache(cache), strict=True):  # it may use more threads
        assert np.abs(np.exp(own.log_probs()) - np.exp(expected.log_probs())).sum(axis=1).max() < 0.02


@pytest.mark.parametrize("options", [("--workers", 2), ("--ray", "local", "--device", "cuda:1")])
def test_options_that_do_not_go_together(teacher, tmp_path, options):
    with pytest.raises(UserError, match=options[-2]):
        precompute(teacher, tmp_path / "c", *options)
