"""Run the measuring commands of `commands.yaml`, and keep the tables that they print.

python -m benchmarks.record [NAME ...] --data DIR --runs DIR [--records DIR]

A command runs in a folder of its own below `--runs`, where `data` leads to `--data`. Pictures that
it leaves there are kept beside its record. One that has a record is passed over.

Start it from a clone that nobody edits, and time things on a quiet machine.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch
import yaml

from benchmarks.measure import FORMAT_VERSION, HERE, RECORDS, processor, this_commit, write_record

COMMANDS = yaml.safe_load((HERE / "commands.yaml").read_text())
"""Lines of shell, by name."""
FOLDER = "commands"


def tables_in(text):
    """Each Markdown table, as lines without padding. A table ends where the next header begins."""
    row, rule = r"\|.*\|\n", r"(?:\| ?-{3,} ?)+\|\n"
    blocks = re.findall(f"^{row}{rule}(?:{row}(?!{rule}))*", text, re.M)
    return [re.sub(r"-{4,}", "---", re.sub(r" +", " ", block)).splitlines() for block in blocks]


def output_of(command, folder):
    """The command's standard output, which is also shown. It gets this Python and this clone."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(HERE.parent)}
    shell = ["bash", "-e", "-o", "pipefail", "-c", f"({command}\n) | tee output.txt"]
    subprocess.run(shell, cwd=folder, env=environment, check=True)
    return (folder / "output.txt").read_text()


def record_of(command, folder, commit):
    if not (tables := tables_in(output_of(command, folder))):
        sys.exit(f"It printed no table: {command}")
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "commits": [commit],
        "hardware": {"processor": processor(), "threads": torch.get_num_threads()},
        "torch": torch.__version__,
        "tables": tables,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(COMMANDS)}")
    parser.add_argument("--data", type=Path, required=True, help="a folder of sets of shards")
    parser.add_argument("--runs", type=Path, required=True, help="where the commands run")
    parser.add_argument("--records", type=Path, default=RECORDS)
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in COMMANDS]:
        parser.error(f"commands.yaml has no {unknown[0]}.")
    for name in given.names or COMMANDS:
        if not (path := given.records / FOLDER / f"{name}.json").exists():
            (folder := given.runs / FOLDER / name).mkdir(parents=True, exist_ok=True)
            (folder / "data").unlink(missing_ok=True)
            (folder / "data").symlink_to(given.data.resolve())
            write_record(path, record_of(COMMANDS[name].strip(), folder, this_commit()))
            for picture in [*folder.glob("*.png"), *folder.glob("*.svg")]:
                shutil.copy(picture, path.parent)


if __name__ == "__main__":
    main()
