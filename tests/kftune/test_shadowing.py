"""The public names, and user modules that shadow kftune's packages."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import kftune
from kftune import shadowing
from tests.support.helpers import KFTUNE, ROOT
from tuner.runtime.build import PACKAGES

COMMAND = [
    sys.executable,
    "-P",
    "-c",
    "import sys; sys.argv[0] = 'kftune'; from kftune.__main__ import main; main()",
]
SHADOWING_FILES = ["tuner.py", "engagement.py", "experiments.py", "experiments/__init__.py"]


def run_process(*command, **options):
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def write_file(name, text="raise SystemExit('it was run')"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return Path(Path(name).parts[0]).resolve()


def test_kftune_has_the_public_names_and_no_others():
    names = {}
    exec("from kftune import *", names)
    del names["__builtins__"]
    assert names == {name: getattr(kftune, name) for name in kftune.__all__}
    assert {"tune", "TuneResult", "FilterRun"} < set(names) < set(dir(kftune))
    assert kftune.__version__ == version("kftune")
    assert not hasattr(kftune, "import_module")
    assert shadowing.PACKAGES == PACKAGES


def test_importing_it_loads_nothing_else():
    code = "import sys, kftune; print({'numpy', 'experiments'} & set(sys.modules))"
    assert run_process(sys.executable, "-c", code).stdout == "set()\n"


@pytest.mark.parametrize("name", SHADOWING_FILES)
def test_the_import_and_the_command_report_a_shadowing_file(name):
    shadowing_path = write_file(name)
    imported = run_process(sys.executable, "-c", "from kftune import tune")
    path = os.pathsep.join([str(Path.cwd()), str(ROOT)])
    command = run_process(*COMMAND, "configs", env=os.environ | {"PYTHONPATH": path})
    assert (command.returncode, command.stdout) == (2, "")
    assert command.stderr.startswith(f"{shadowing_path} shadows")
    assert command.stderr.endswith(f"Rename yours, for example to my_{shadowing_path.name}\n")
    assert imported.stderr.endswith(f"ImportError: {command.stderr}")


@pytest.mark.parametrize("command", [COMMAND, KFTUNE], ids=["command", "module"])
def test_files_in_the_working_directory_do_not_affect_the_command(command):
    for name in [*SHADOWING_FILES, "configs.py", "typer.py"]:
        write_file(name)
    printed = run_process(*command, "configs", "pn-30-nf2").stdout
    assert printed == kftune.configs("pn-30-nf2")["pn-30-nf2"]


def test_a_users_configs_module_is_not_shadowed():
    write_file("mine/configs.py", "RATE = 7")
    code = (
        "import sys; sys.path.append('mine'); import configs, kftune\n"
        "print(configs.RATE, len(kftune.configs('pn-30-nf2')))"
    )
    assert run_process(sys.executable, "-c", code).stdout == "7 1\n"
