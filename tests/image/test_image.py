"""The built image, on the command line and as the Action. .ci/image builds it and sets the variables."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
import uuid

import psutil
import pytest
from github.fake import TOKEN, FakeGitHub
from github.job import MOUNTS, Job
from github.stories import INPUTS, change_one_of_three, red_then_edited_then_self_approved_then_fixed, start_zoo
from sources.pairs import ABS, COS, NEG, commit, git
from zoos import X, add, add_good, add_wrong, endless_loop, one_op, write

IMAGE = os.environ.get("OVACTION_TEST_IMAGE")
RUN = shlex.split(os.environ.get("OVACTION_TEST_RUN", "docker run"))
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
OWNER = (os.getuid(), os.getgid()) if os.getuid() else (1001, 1002)
# Podman would add a writable /tmp, which Docker doesn't. Docker leaves /dev/shm writable.
READ_ONLY = ["--read-only", *["--read-only-tmpfs=false"] * ("podman" in RUN[0])]

pytestmark = pytest.mark.skipif(not IMAGE, reason="needs a built image; .ci/image provides it")


def container(options, *arguments):
    command = [*RUN, "--rm", *map(str, options), IMAGE, *arguments]
    done = subprocess.run(command, timeout=600, **PIPES)
    assert "Traceback" not in done.stdout, done.stdout
    return done.returncode, done.stdout


class ContainerJob(Job):
    """Leaves out the one mount that the Action has no use for, the engine's socket."""

    def __init__(self, root, github):
        super().__init__(root, github)
        self.seen_root, self.name = "/github", None

    def start(self, variables):
        if os.getuid() == 0:
            for path in self.root.rglob("*"):
                os.lchown(path, *OWNER)
        self.name = f"ovaction-test-{uuid.uuid4().hex}"
        options = ["--rm", "--name", self.name, "--network=host", "--workdir", "/github/workspace"]
        options += [f"--volume={self.root / name}:/github/{name}" for name in MOUNTS]
        options += [f"--env={name}={value}" for name, value in variables.items()]
        return subprocess.Popen([*RUN, *options, IMAGE], **PIPES)

    def not_the_owners(self):
        return [path for path in self.root.rglob("*") if (path.lstat().st_uid, path.lstat().st_gid) != OWNER]


@pytest.fixture
def job(tmp_path):
    with FakeGitHub() as github:
        yield ContainerJob(tmp_path / "runner", github)


@pytest.fixture
def models(tmp_path):
    add_good(tmp_path / "models/shipped")
    write(tmp_path / "models/bare/model.onnx", one_op())
    return f"--volume={tmp_path}/models:/models:ro"


def test_one_comment_follows_a_pull_request_from_red_to_green_and_its_own_baseline_is_no_way_out(job):
    red_then_edited_then_self_approved_then_fixed(job)


def test_a_checkout_of_pointers_is_compared_with_its_base(job):
    change_one_of_three(job)
    ended = job.step(models="models", against="base")
    assert (ended.code, ended.verdicts["b.onnx"], len(job.github.downloads)) == (1, "changed", 2), ended.log
    assert job.not_the_owners() == []


def test_all_that_the_action_leaves_belongs_to_the_workspaces_owner(job):
    start_zoo(job)
    ended = job.step(output_dir="new/deep/report", cache_dir="/github/runner_temp/new/cache", **INPUTS)
    assert ended.code == 0, ended.log
    assert any((job.root / "runner_temp/new/cache").iterdir())
    assert job.not_the_owners() == []


def test_a_cancelled_step_writes_partial_reports_and_no_worker_has_a_token(job):
    job.commit_base()
    add(job.workspace / "models/endless", endless_loop(), [X], [X])
    process = job.start(job.variables(models="models", hf_token="hf_secret"))
    try:
        worker = wait_for_worker(job, process)
        if os.getuid() == 0:
            assert not {TOKEN, "hf_secret"} & set(worker.environ().values())
        # Nor can a process with a worker's rights read them from the Action's.
        peek = [
            RUN[0],
            "exec",
            job.name,
            "sh",
            "-c",
            "for p in 1 $(cat /proc/1/task/1/children); do cat /proc/$p/environ; done",
        ]
        assert subprocess.run(peek, **PIPES).stdout.count("Permission denied") == 2
    finally:
        process.send_signal(signal.SIGTERM)  # as the runner does: to the client, which passes it on
        ended = job.finish(process)
    assert (ended.code, ended.outputs["conclusion"], ended.results["complete"]) == (143, "cancelled", False)
    assert job.not_the_owners() == []


def wait_for_worker(job, process):
    """The container's first process that has used a second of CPU time, which only the endless model does."""
    while process.poll() is None:
        time.sleep(0.2)
        found = subprocess.run([RUN[0], "inspect", "--format={{.State.Pid}}", job.name], capture_output=True, text=True)
        if pid := int(found.stdout.strip() or 0):
            for child in psutil.Process(pid).children(recursive=True):
                if child.ppid() != pid and child.cpu_times().user > 1:
                    return child
    pytest.fail(process.stdout.read())


def test_it_runs_offline_with_the_reference_runtime(models, tmp_path):
    add_wrong(tmp_path / "models/wrong")
    out = tmp_path / "out"
    out.mkdir()
    os.chown(out, *OWNER)
    options = ["--network=none", models, "--user={}:{}".format(*OWNER), f"--volume={out}:/work"]
    code, log = container(options, "run", "/models")
    results = json.loads((out / "ovaction-report/results.json").read_text())
    outcomes = [(model["status"], model["stage"]) for model in results["models"]]
    assert (code, outcomes) == (1, [("passed", "compare"), ("passed", "compare"), ("failed", "compare")]), log


@pytest.mark.parametrize("options", [[], ["--user=4321:4321"], READ_ONLY, [*READ_ONLY, "--user=4321:4321"]], ids=str)
def test_it_runs_as_any_user_and_with_nothing_writable(models, options):
    code, log = container(["--network=none", models, *options], "run", "/models", "--fail-on", "failure")
    assert code == 0, log


def test_the_command_is_on_the_path_for_ci_systems_that_start_a_shell(models):
    code, log = container(["--network=none", models, "--entrypoint=sh"], "-c", "ovaction validate /models")
    assert code == 0, log


@pytest.mark.parametrize(
    ("options", "mount"), [([], "rw"), (["--user=4321:4321"], "ro"), (["--user={}:{}".format(*OWNER)], "rw")], ids=str
)
def test_it_compares_with_a_commit_in_git_lfs_whoever_owns_the_checkout(tmp_path, monkeypatch, options, mount):
    git("init", "-q", tmp_path / "checkout")
    monkeypatch.chdir(tmp_path / "checkout")
    git("lfs", "install", "--local")
    commit({".gitattributes": "*.onnx filter=lfs -text", "models/a.onnx": NEG, "models/b.onnx": ABS})
    commit({"models/b.onnx": COS})
    for path in tmp_path.rglob("*"):
        os.lchown(path, *OWNER)
    options = ["--network=none", f"--volume={tmp_path}/checkout:/work:{mount}", *options]
    code, log = container(options, "run", "models", "--against", "git:HEAD~", "--out", "/tmp/report")
    assert (code, "b.onnx" in log, "a.onnx" in log) == (1, True, False), log


def test_it_reads_a_checkout_that_uses_reftable_and_leaves_its_git_to_its_owner(tmp_path, monkeypatch):
    git("init", "-q", tmp_path / "origin")
    monkeypatch.chdir(tmp_path / "origin")
    git("lfs", "install", "--local")
    commit({".gitattributes": "*.onnx filter=lfs -text", "models/a.onnx": NEG})
    commit({"models/a.onnx": COS})
    options = ["--network=none", f"--volume={tmp_path}:/work"]
    script = "git clone -q --ref-format=reftable file:///work/origin clone && chown -R {}:{} clone".format(*OWNER)
    assert container([*options, "--entrypoint=sh"], "-c", script) == (0, "")
    arguments = ["run", "models", "--against", "git:HEAD~", "--out", "/work/report"]
    code, log = container([*options, "--workdir=/work/clone"], *arguments)
    [model] = json.loads((tmp_path / "report/results.json").read_text())["models"]
    assert (code, model["verdict"]) == (1, "changed"), log
    assert len({path.lstat().st_uid for path in (tmp_path / "clone").rglob("*")}) == 1


def test_it_can_read_every_kind_of_sample():
    script = "import PIL.JpegImagePlugin, soundfile, soxr, tokenizers, yaml; assert soundfile.check_format('FLAC')"
    assert container(["--network=none", "--entrypoint=/opt/ovaction/venv/bin/python"], "-c", script) == (0, "")


def test_with_no_arguments_outside_github_it_points_to_its_help():
    code, log = container(["--network=none"])
    assert code == 2
    assert "ovaction --help" in log


def test_as_pid_1_it_reaps_orphans_and_passes_on_the_exit_code():
    script = """
import entrypoint, os, subprocess, time
entrypoint.stay_behind_as_init()
orphan = int(subprocess.check_output(["sh", "-c", "sleep 0.1 >/dev/null & echo $!"]))
for _ in range(600):
    if not os.path.exists(f"/proc/{orphan}"):
        raise SystemExit(42)
    time.sleep(0.1)
"""
    options = ["--network=none", "--workdir=/opt/ovaction", "--entrypoint=/opt/ovaction/venv/bin/python"]
    assert container(options, "-c", script)[0] == 42


def test_it_holds_bytecode_and_no_compiler_or_package_cache():
    script = "command -v cc gcc; find /root/.cache -type f 2>/dev/null; find /opt/ovaction -name 'action.*.pyc'"
    lines = container(["--network=none", "--entrypoint=sh"], "-c", script)[1].splitlines()
    assert all(line.endswith(".pyc") for line in lines)
    assert any(line.startswith("/opt/ovaction/src/ovaction/") for line in lines)


@pytest.mark.skipif(not os.environ.get("OVACTION_TEST_HUB"), reason="downloads 90 MB from Hugging Face")
def test_it_tests_a_real_model_from_hugging_face(tmp_path):
    options = ["--network=host", *(f"--env={name}" for name in os.environ if name.startswith("HF_HUB_"))]
    if certificates := os.environ.get("SSL_CERT_FILE"):
        shutil.copy(certificates, tmp_path / "ca.crt")
        options += [f"--volume={tmp_path}/ca.crt:/ca.crt:ro", "--env=SSL_CERT_FILE=/ca.crt"]
        options += ["--env=REQUESTS_CA_BUNDLE=/ca.crt"]
    options.append(f"--volume={tmp_path}:/work")
    code, log = container(options, "run", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    [model] = json.loads((tmp_path / "ovaction-report/results.json").read_text())["models"]
    assert (code, model["status"], model["stage"]) == (0, "passed", "compare"), log
