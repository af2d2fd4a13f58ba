"""Rendering a report in worker processes."""

import json
import os
from functools import partial
from unittest.mock import Mock

import pytest

from stickbreak.cli.commands import fit as fit_command
from stickbreak.cli.main import main
from stickbreak.cli.output import rendering, worker_pool


def exit_unless_parent(parent_pid):
    return "survived" if os.getpid() == parent_pid else os._exit(1)


@pytest.mark.slow
def test_a_worker_process_changes_no_result(tmp_path, monkeypatch):
    command = ["compare", "galaxies", "--y", "velocity", "--transform", "log", "--seed", "1", "--out"]
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(rendering, "iterate_model_items", local_render := Mock(wraps=rendering.iterate_model_items))
    for fit_count in (2, 3):
        monkeypatch.setattr(fit_command, "FITS_PER_WORKER", fit_count)
        assert main([*command, str(tmp_path / str(fit_count))]) == 0
    assert local_render.call_count < 4
    with_worker, without_worker = (json.loads((tmp_path / name / "result.json").read_text()) for name in "23")
    assert with_worker == without_worker
    assert sorted(path.name for path in (tmp_path / "2").iterdir()) == sorted(without_worker["files"])
    for table in (name for name in without_worker["files"] if name.endswith(".csv")):
        assert (tmp_path / "2" / table).read_bytes() == (tmp_path / "3" / table).read_bytes()


@pytest.mark.slow
def test_oversized_and_crashed_tasks_run_in_the_parent_process():
    with worker_pool.WorkerPool(1) as pool:
        pool.submit_task("remote", os.getpid, 0)
        pool.submit_task("too large", os.getpid, 2 * worker_pool.MAX_PENDING_BYTES)
        assert pool.pending_tasks["remote"][1].result() != os.getpid()
        pool.submit_task("fatal", partial(exit_unless_parent, os.getpid()), 0)
        assert pool.pending_tasks["fatal"][1].exception()
        pool.submit_task("later", os.getpid, 0)
        results = pool.collect_results()
    assert [results[name] for name in ("too large", "fatal", "later")] == [os.getpid(), "survived", os.getpid()]
