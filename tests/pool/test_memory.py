import numpy as np
import pytest
from zoos import add, graph_model, node, stored_in, value

from ovaction.config.options import load_options
from ovaction.pool import scheduler
from ovaction.pool.worker import Worker
from ovaction.reports.progress import Progress
from ovaction.run.pipeline import Gate, run_zoo


@pytest.mark.parametrize(("free", "most_at_once"), [(100 * 2**20, 1), (2**40, 2)])
def test_large_models_start_only_as_far_as_memory_allows(tmp_path, monkeypatch, free, most_at_once):
    table, index = np.broadcast_to(np.float32(0), (2**13, 2**10)), np.array([5])
    for name in "abc":
        model = graph_model(
            [node("Gather", ["w", "x"], ["y"])], [value("x", index)], [value("y", table[:1])], [stored_in("w", table)]
        )
        with (add(tmp_path / name, model, [index], [np.array(table[:1])]) / "w").open("wb") as file:
            file.truncate(table.nbytes)
    monkeypatch.setattr(scheduler, "free_memory", lambda: free)
    grant, advance, running, counts = Worker.grant_memory, Worker.advance, set(), []

    def granted(worker):
        running.add(worker)
        counts.append(len(running))
        grant(worker)

    def advanced(worker, readable):
        if ending := advance(worker, readable):
            running.discard(worker)
        return ending

    monkeypatch.setattr(Worker, "grant_memory", granted)
    monkeypatch.setattr(Worker, "advance", advanced)
    models = run_zoo(load_options(None, {"sources": [str(tmp_path)], "jobs": 2}), Gate(), Progress()).run.models
    assert [(model.status, model.stage) for model in models] == [("passed", "compare")] * 3
    assert (len(counts), max(counts)) == (3, most_at_once)
    assert all(model.peak_memory > 2**20 and "compile" in model.stage_seconds for model in models)
