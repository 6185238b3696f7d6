"""`msda shards`"""

from typing import Any

from msda_dist.cli.shards import build, download, info, preview, verify


def register(commands: Any) -> None:
    parser = commands.add_parser("shards", help="build, describe or check a set of shards")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for action in (build, download, info, preview, verify):
        action.register(actions)
