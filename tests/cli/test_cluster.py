"""--scheduler, with real worker processes."""

from pathlib import Path

import pytest

from tests.command import INT8, run

pytestmark = pytest.mark.usefixtures("scratch")


def both_ways(line, cluster):
    """The report of a local run and of one on the cluster, which must have had work to do."""
    local, before = run(f"{line.format('local')} --json").json, cluster.scheduler.n_tasks
    remote = run(f"{line.format('remote')} --json --scheduler {cluster.scheduler_address}").json
    assert cluster.scheduler.n_tasks > before
    return local, remote


def test_evaluate_gives_the_local_result(cluster):
    run(f"export {INT8}")
    local, remote = both_ways("evaluate digits.ini digits.tflite --data digits.npz --per-layer", cluster)
    assert local == remote


def test_a_search_gives_the_local_file(cluster):
    local, remote = both_ways("export digits.ini -q 'mixed | effort=fast' --data digits.npz -o {}.tflite", cluster)
    assert local["search"]["trials"] and local | {"written": None} == remote | {"written": None}
    assert Path("local.tflite").read_bytes() == Path("remote.tflite").read_bytes()
