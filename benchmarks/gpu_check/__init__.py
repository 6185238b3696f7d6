"""What only a GPU can show. docs/gpu-check.md lists the parts.

The command itself imports neither torch nor `msda_dist`. It must keep its deadline whatever they
do, and it starts before the packed wheels are installed. Each part is a process of its own.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
