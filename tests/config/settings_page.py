"""Makes docs/settings.md from the declarations: python tests/config/settings_page.py > docs/settings.md"""

from ovaction.cli.arguments import ARGUMENTS, COMMANDS
from ovaction.config.declaration import Weakens, declared_in
from ovaction.config.settings import (
    OVERRIDABLE,
    RUN_SETTINGS,
    Config,
    ResultSettings,
    Rule,
    Switches,
)

INTRODUCTION = """\
<!-- Generated: python tests/config/settings_page.py > docs/settings.md -->

# Settings and commands

A setting has one name, spelt in four ways:

| where | spelling |
| --- | --- |
| [the config](config.md) | `max-drift = 0.02` |
| the command line | `--max-drift 0.02`, repeated for a list |
| [the Action](action.md) | `max-drift: 0.02`, with a line for each item of a list, and `true` or `false` for a switch |
| [`Runner`](python.md#runner) | `max_drift=0.02` |

Each flag of `run` but `--out` is an input of the Action, where `sources` is called `models`. A `SIZE` is bytes, or a \
number with K, M, G or T for powers of 1024.

"Listed when" names the change that a pull request's reviewer is shown as a [weakened check](gate.md). Where it is \
empty, the bounds, verdicts or models which differ are shown in place of the setting.
"""


def page():
    rule_only = [one for one in declared_in(Rule) if one.name not in {overridable.name for overridable in OVERRIDABLE}]
    in_cache_key = ", ".join(f"`{one.key}`" for one in declared_in(ResultSettings))
    parts = [
        INTRODUCTION.rstrip(),
        "## For a run or for one model",
        "A `[[model]]` rule may set these too.",
        settings_table(OVERRIDABLE),
        "## For a run",
        settings_table(one for one in declared_in(Config) if one not in OVERRIDABLE),
        f"A change of these makes a model run again, in spite of [the cache](cache.md): {in_cache_key}.",
        "## Not in the config",
        settings_table(declared_in(Switches)),
        "## Only in a rule",
        "A rule starts with `[[model]]` and a [`match`](config.md#rules).",
        settings_table(rule_only),
        "## Commands",
        "`ovaction COMMAND --help` explains each argument, and lists the settings that the command takes.",
        table(("command", "job", "arguments"), map(command_row, COMMANDS)),
    ]
    return "\n\n".join(parts) + "\n"


def settings_table(settings):
    rows = []
    for one in settings:
        choices = f" One of {', '.join(f'`{choice}`' for choice in one.choices)}." if one.choices else ""
        flag = f" The flag is `{one.option}`." if one.flag else ""
        no_flag = " It has no flag." if one in RUN_SETTINGS and not one.group and one.name != "sources" else ""
        when = one.weakens.when if isinstance(one.weakens, Weakens) else one.weakens
        when = "changed or turned off" if when == "turned off" and one.value_type is not bool else when
        when = when.replace("by its effect", "")
        rows.append((f"`{one.key}`", one.default_in_words, f"{one.help}{choices}{flag}{no_flag}", when))
    return table(("setting", "default", "meaning", "listed when"), rows)


def command_row(name):
    arguments = [usage(argument, how) for argument, takers, how in ARGUMENTS if name in takers]
    return f"`{name}`", COMMANDS[name][0].upper() + COMMANDS[name][1:], ", ".join(arguments)


def usage(argument, how):
    value = how.get("metavar") or "|".join(how.get("choices", ()))
    words = [argument, value] if argument.startswith("-") else [value + "..." * ("nargs" in how)]
    return f"`{' '.join(words).strip()}`"


def table(head, rows):
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    print(page(), end="")
