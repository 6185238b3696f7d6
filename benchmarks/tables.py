"""Write the docs' tables of measured runs from their records.

python -m benchmarks.tables

A table stands between `<!-- records: QUEUE -->` and `<!-- end -->`.
"""

import json
import re
import shlex
from pathlib import Path

import yaml

from benchmarks.measure import QUEUES, RECORDS

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
_PLACE = re.compile(r"(<!-- records: (\S+) -->\n).*?(<!-- end -->)", re.S)


def records_of(queue):
    return {path.stem: json.loads(path.read_text()) for path in (RECORDS / queue).glob("*.json")}


def table_of(queue):
    """A row for each run that has a record, with the settings that are its own."""
    runs, records = (
        yaml.safe_load((QUEUES / f"{queue}.yaml").read_text())["runs"],
        records_of(queue),
    )
    lines = ["| method | settings | accuracy | with the target's statistics |", "|---" * 4 + "|"]
    for name in filter(records.__contains__, runs):
        result = records[name]["result"]
        words = [word for word in shlex.split(runs[name]) if not word.startswith("method.name=")]
        figures = (100 * result[key] for key in ("accuracy", "accuracy_with_target_statistics"))
        cells = f"`{result['method']}`", f"`{' '.join(words)}`", *(f"{x:.1f}" for x in figures)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def with_tables(text):
    return _PLACE.sub(lambda found: found[1] + table_of(found[2]) + found[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page.read_text()))
