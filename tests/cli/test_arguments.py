import pytest

from ovaction.cli import main
from ovaction.cli.arguments import COMMANDS, parse
from ovaction.cli.dispatch import options_of
from ovaction.config.command import repeat_command


def options(*argv):
    return options_of(parse(list(argv)), list(argv))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        main([command, "--help"])
    assert (ended.value.code, f"usage: ovaction {command}" in capsys.readouterr().out) == (0, True)


def test_flags_can_set_the_configs_keys_aside(tmp_path):
    (tmp_path / "ovaction.toml").write_text('against = "git:main"\ncorners = true\nmax-slowdown = 2')
    kept, set_aside = options("run").config, options("run", "--against=", "--no-corners", "--max-slowdown=0").config
    assert (kept.against, kept.corners, kept.max_slowdown) == ("git:main", True, 2)
    assert (set_aside.against, set_aside.corners, set_aside.max_slowdown) == (None, False, 0)
    assert repeat_command(options("run", "--against=")) == ["ovaction", "run", "--against", ""]


@pytest.mark.parametrize("wrong", [["--jobs", "many"], ["--unknown"], ["--config", "missing.toml"], ["--rtol=-1"]])
@pytest.mark.parametrize("out", ["ovaction-report", "named"])
def test_a_run_with_no_verdict_leaves_no_earlier_results(tmp_path, wrong, out):
    (tmp_path / out).mkdir()
    (tmp_path / out / "results.json").touch()
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    assert (tmp_path / out / "results.json").exists()
    assert main(["run", *wrong, *(["--out", out] if out == "named" else [])]) == 2
    assert not (tmp_path / out / "results.json").exists()
