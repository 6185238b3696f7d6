"""`msda methods`"""

import argparse
import json
from typing import Any


def register(commands: Any) -> None:
    parser = commands.add_parser("methods", help="list the methods and their options")
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these; may be your own")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from msda_dist.config.keys import described
    from msda_dist.config.plugins import find_method, installed
    from msda_dist.methods import registry

    names = arguments.names or dict.fromkeys([*registry(), *installed()])
    methods: list[dict[str, Any]] = [
        {
            "name": name,
            "summary": " ".join((method_class.__doc__ or "").split()),
            "paper": method_class.paper,
            "needs_domain_ids": method_class.needs_domain_ids,
            "options": described(method_class.Options, "method."),
        }
        for name, method_class in zip(names, map(find_method, names), strict=True)
    ]
    if arguments.json:
        print(json.dumps(methods, indent=2))
        return
    for method in methods:
        print(f"{method['name']}: {method['summary']}\n  {method['paper']}".rstrip())
        needs = method["needs_domain_ids"]
        print("  Needs domain ids, and two sources or more." if needs else "  Needs no domain ids.")
        for option in method["options"]:
            print(f"    {option['key']}={json.dumps(option['default'])}  {option['meaning']}")
        print()
