import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from zoos import W, X, add, add_good, add_wrong, command, one_op, ovaction, stored_in, times, write

from ovaction.cache import builds
from ovaction.cache.builds import Installed, find_installed
from ovaction.config.options import load_options
from ovaction.pool import launcher, machine
from ovaction.pool.worker import Worker
from ovaction.protocol import Check
from ovaction.reports.progress import Progress
from ovaction.run import resources
from ovaction.run.pipeline import Gate, run_zoo


@pytest.fixture
def zoo(tmp_path):
    write(add(tmp_path / "zoo/m", times(stored_in("w")), [X], [X * W]) / "w", W.tobytes())
    add_good(tmp_path / "zoo/other")
    return tmp_path / "zoo"


def run(zoo, xfail=(), **flags):
    flags = {"sources": [str(zoo)], "jobs": 1, "explain_budget": 0, "xfail": xfail} | flags
    models = run_zoo(load_options(None, flags), Gate(), Progress()).run.models
    return {model.id.partition("/")[0]: model for model in models}


def ran(zoo, **flags):
    return {name for name, model in run(zoo, **flags).items() if not model.cached}


def test_a_fresh_checkout_elsewhere_hits_and_starts_no_process(zoo, monkeypatch):
    assert ran(zoo) == {"m", "other"}
    assert ran(zoo, no_cache=True) == {"m", "other"}
    shutil.copytree(zoo, zoo.with_name("clone"), copy_function=shutil.copyfile)
    monkeypatch.setattr(launcher.Launcher, "__init__", lambda *_: pytest.fail("a worker was started"))
    assert ran(zoo.with_name("clone")) == set()


def test_one_changed_byte_with_the_same_size_and_time_runs_that_model_alone(zoo):
    run(zoo)
    for name, old, new in [
        ("model.onnx", b"Mul", b"Add"),
        ("w", W.tobytes()[:4], b"\1\0\0\x40"),
        ("test_data_set_0/input_0.pb", X.tobytes()[:4], b"\1\0\0\x40"),
        ("test_data_set_0/output_0.pb", (X * W).tobytes()[:4], b"\1\0\0\x40"),
    ]:
        path = zoo / "m" / name
        before = path.stat()
        path.write_bytes(path.read_bytes().replace(old, new, 1))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert ran(zoo) == {"m"}, name


def test_each_setting_is_part_of_the_key(zoo):
    run(zoo)
    rules = [{"rtol": 0.1}, {"atol": 0.1}, {"precision": "native"}, {"timeout": 99}, {"seed": 1}, {"reference": "onnx"}]
    rules += [{"properties": {"PERF_COUNT": True}}, {"postprocess": [{"output": 0, "sort-rows": True}]}]
    for rule in rules:
        assert ran(zoo, model=[{"match": "m", **rule}]) == {"m"}, rule
    for flags in [{"device": "HETERO:CPU"}, {"frontend": "decode"}, {"memory_limit": "8G"}]:
        assert ran(zoo, **flags) == {"m", "other"}, flags


def test_an_input_rules_file_is_part_of_the_key(tmp_path):
    add(tmp_path / "zoo/m", one_op())
    rule = [{"match": "m", "inputs": {"x": {"file": str(tmp_path / "x.npy")}}}]
    for array, expected in [(X, {"m"}), (X, set()), (W, {"m"})]:
        np.save(tmp_path / "x.npy", array)
        assert ran(tmp_path / "zoo", model=rule) == expected


def test_the_machine_and_each_library_are_part_of_the_key(zoo, monkeypatch):
    run(zoo)

    def upgraded(library):
        return lambda name, path: Installed("9", "new") if name == library else find_installed(name, path)

    changes = [(machine, "cpu_identity", lambda: "another"), (resources, "own_fingerprint", lambda: "another")]
    changes += [(resources, "find_installed", upgraded(name)) for name in ("openvino", "onnxruntime", "onnx")]
    for change in changes:
        with monkeypatch.context() as patch:
            patch.setattr(*change)
            assert ran(zoo) == {"m", "other"}, change
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert ran(zoo) == {"m", "other"}


def test_an_edit_to_a_file_of_any_package_changes_the_key(tmp_path):
    package = shutil.copytree(
        Path(builds.__file__).parents[1], tmp_path / "ovaction", ignore=shutil.ignore_patterns("*.pyc")
    )
    packages = [init.parent for init in package.rglob("__init__.py")]
    edited = [max(folder.glob("*.py")) for folder in packages] + list(package.rglob("*.csv"))
    script = """if True:
        import sys
        from ovaction.cache.builds import own_fingerprint
        for path in sys.argv[1:]:
            print(own_fingerprint())
            with open(path, "a") as file:
                file.write("\\n")
        print(own_fingerprint())
    """
    printed = subprocess.check_output([sys.executable, "-c", script, *edited], cwd=tmp_path, text=True).split()
    assert len(packages) > 10
    assert printed[0] == builds.own_fingerprint()
    assert len(set(printed)) == len(edited) + 1


def test_a_copy_of_ovaction_shares_the_results_until_it_is_edited(zoo, tmp_path):
    run(zoo)
    shutil.copytree(Path(builds.__file__).parents[1], tmp_path / "ovaction")
    assert ovaction(tmp_path, "run", "zoo", "--include", "other").models["other"]["cached"]
    with (tmp_path / "ovaction/config/model_zoo_tolerances.csv").open("a") as file:
        file.write("\n")
    assert not ovaction(tmp_path, "run", "zoo", "--include", "other").models["other"]["cached"]


def test_a_file_that_cp_p_replaces_during_a_run_does_not_lend_its_pass_to_the_old_one(tmp_path, monkeypatch):
    broken, mended = {}, {}
    for name, op, weights in [("model.onnx", "Add", W), ("w", "Mul", -W), ("linked", "Add", W)]:
        model = times(stored_in("w"))
        folder = add(tmp_path / "zoo" / name.partition(".")[0], model, [X], [X * W])
        write(folder / "w", W.tobytes())
        file = folder / ("w" if name == "w" else "model.onnx")
        if name == "linked":
            (folder / "w").rename(folder / "real")
            (folder / "w").symlink_to("real")
        mended[file] = shutil.copy2(file, tmp_path / f"{name}.mended")
        model.graph.node[0].op_type = op
        broken[file] = write(tmp_path / f"{name}.broken", weights.tobytes() if name == "w" else model)
        # The same size and the same time, but for the model whose files a worker links.
        if name != "linked":
            shutil.copystat(mended[file], broken[file])

    def copy_over(files):
        for target, source in files.items():
            subprocess.run(["cp", "-p", source, target], check=True)

    def mend_then_start(worker, job, *more, start=Worker.start):
        folder = Path(job.model.path).parent if isinstance(job, Check) else None
        copy_over({file: copy for file, copy in mended.items() if file.parent == folder})
        start(worker, job, *more)

    copy_over(broken)
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "start", mend_then_start)
        assert {model.status for model in run(tmp_path / "zoo").values()} == {"passed"}
    copy_over(broken)
    assert [model.reason for model in run(tmp_path / "zoo", xfail=(".",)).values()] == ["mismatch"] * 3
    assert ran(tmp_path / "zoo", xfail=(".",)) == set()


def test_a_library_copied_over_the_installed_one_is_another_build(tmp_path):
    write(tmp_path / "lib/__init__.py", "")
    native = write(tmp_path / "lib/core.so", "old")
    assert builds.find_installed("lib", [str(tmp_path)]).fingerprint is None
    record = write(tmp_path / "lib-1.2.dist-info/RECORD", "lib/core.so,sha256=abc,3\n")
    before = builds.find_installed("lib", [str(tmp_path)])
    native.write_text("new")
    os.utime(native, (0, record.stat().st_mtime + 3600))
    assert before.version == "1.2"
    assert builds.find_installed("lib", [str(tmp_path)]).fingerprint not in (None, before.fingerprint)


def test_a_link_that_now_leaves_the_model_is_refused_though_its_content_is_the_same(zoo):
    run(zoo)
    (zoo / "m/w").rename(zoo.with_name("outside"))
    (zoo / "m/w").symlink_to(zoo.with_name("outside"))
    assert run(zoo)["m"].reason == "external-data-escapes"


def test_a_cached_failure_is_judged_afresh_and_confirmed_before_it_closes_the_gate(zoo):
    add_wrong(zoo / "other")
    steps = [run(zoo, xfail)["other"] for xfail in (("other",), (), (), ("other",))]
    assert [(model.verdict, model.cached) for model in steps] == [
        ("known", False),
        ("failing", False),
        ("failing", True),
        ("known", True),
    ]


def test_a_damaged_entry_is_a_miss(zoo, tmp_path):
    add_wrong(zoo / "other")
    run(zoo)
    for entry in (tmp_path / ".cache/ovaction/results").glob("*/*"):
        content = entry.read_bytes()
        entry.write_bytes(content.replace(b"failed", b"passed") if b"failed" in content else content[:40])
    assert [(model.cached, model.status) for model in run(zoo).values()] == [(False, "passed"), (False, "failed")]


def test_the_cache_stays_within_its_size(zoo, tmp_path):
    run(zoo, result_cache_size="5K")
    assert 0 < sum(path.stat().st_blocks * 512 for path in (tmp_path / ".cache/ovaction/results").glob("*/*")) <= 5120


def test_two_runs_share_one_cache(zoo, tmp_path):
    runs = [subprocess.Popen(command("run", "zoo", "--out", out), cwd=tmp_path) for out in "ab"]
    assert [process.wait() for process in runs] == [0, 0]
    assert all(model["cached"] for model in ovaction(tmp_path, "run", "zoo").models.values())


def test_an_unwritable_cache_is_a_note(zoo, tmp_path):
    done = ovaction(tmp_path, "run", "zoo", "--cache-dir", write(tmp_path / "file", "") / "cache")
    assert done.code == 0
    assert "can't be written" in done.results["notes"][0]


def test_a_sample_that_moved_to_another_folder_is_checked_under_its_new_name(tmp_path):
    folder = add_good(tmp_path / "zoo/m")
    (folder / "day").mkdir()
    np.savez(folder / "day/1.npz", x=X)
    rule = [{"match": "m", "samples": "*/*.npz"}]
    run(tmp_path / "zoo", model=rule)
    (folder / "day").rename(folder / "night")
    checks = run(tmp_path / "zoo", model=rule)["m"].checks
    assert [check.data_set for check in checks if check.origin == "sample"] == ["sample night/1.npz"]


def test_a_comparison_is_made_again_only_when_either_side_has_changed(tmp_path):
    def side(name, weights):
        write(tmp_path / name / "model.onnx", times(stored_in("w")))
        write(tmp_path / name / "w", weights.tobytes())

    def drift(**flags):
        compared, progress = [], Progress()
        progress.comparing = compared.append
        flags |= {"sources": [str(tmp_path / "new")], "against": str(tmp_path / "old")}
        [model] = run_zoo(load_options(None, flags), Gate(), progress).run.models
        return round(model.change.difference.drift, 3), bool(compared)

    side("old", W)
    side("new", 2 * W)
    assert [drift(), drift(), drift(no_cache=True), drift(seed=1)] == [(1, True), (1, False), (1, True), (1, True)]
    side("old", 4 * W)
    assert [drift(), drift()] == [(0.5, True), (0.5, False)]
    side("new", 3 * W)
    assert drift() == (0.25, True)
