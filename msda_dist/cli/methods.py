"""`msda methods`"""

import argparse
import json
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser("methods", help="list the methods and their options")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.config.keys import described
    from msda_dist.methods import registry

    methods: list[dict[str, Any]] = [
        {
            "name": name,
            "summary": kind.__doc__,
            "paper": kind.paper,
            "options": described(kind.Options, "method."),
        }
        for name, kind in registry().items()
    ]
    if arguments.json:
        print(json.dumps(methods, indent=2))
        return
    for method in methods:
        print(f"{method['name']}: {method['summary']}\n  {method['paper']}")
        for option in method["options"]:
            print(f"    {option['key']}={json.dumps(option['default'])}  {option['meaning']}")
        print()
