"""`msda drift`"""

import argparse
import json
import sys
from typing import Any

from msda_dist.cli.arguments import add_image_options
from msda_dist.cli.model_options import existing_images

DRIFTED = 4
_GROUPS_SHOWN = 5


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "drift",
        help="say whether new images differ from those that a model was adapted to",
        description="It compares their look, their class mix and their share of unknown images. "
        f"The exit status is {DRIFTED} if they have drifted, and 0 if not.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run or an export, in a folder or a bucket")
    add(
        "words",
        nargs="+",
        metavar="IMAGES",
        help="files, folders, zips or tars; or one table of `path` and `group`",
    )
    add("--site", metavar="NAME", help="of a model for several (default: the one that fits best)")
    add("--json", action="store_true", help="print JSON")
    add("--device", default="auto", choices=["auto", "cpu", "cuda"])
    add_image_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    paths = existing_images(arguments.words)
    from msda_dist.serving.drifting import check_drift
    from msda_dist.serving.loading import LoadedModel

    model = LoadedModel(
        arguments.model, arguments.device, levels=arguments.levels, drop_alpha=arguments.drop_alpha
    )
    report = check_drift(model, paths, arguments.site, arguments.name_encoding)
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report), flush=True)
    for warning in report["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    return DRIFTED if report["drifted"] else 0


def _as_text(report: dict[str, Any]) -> str:
    answer = "Drifted" if report["drifted"] else "Not drifted"
    images = f"{report['images']:,} images"
    if report["groups"] < report["images"]:
        images += f" in {report['groups']:,} group(s)"
    lines = [report["read"], f"{answer}: {images}, against '{report['site']}'."]
    lines += [f"- {reason['text']}" for reason in report["reasons"]]
    if report["copies"]:
        lines.append(f"{report['copies']:,} image(s) are copies of others, and were left out.")
    if report["drifted"] and report["by_group"]:
        lines.append("The most changed groups:")
        for group in report["by_group"][:_GROUPS_SHOWN]:
            name, share = next(iter(group["predicted"].items()))
            lines.append(
                f"  {group['name']}: {group['images']:,} image(s), {share:.0%} predicted as "
                f"'{name}', {group['unknown_share']:.0%} unfamiliar"
            )
    if report["drifted"]:
        lines += ["The most changed images:", *(f"  {name}" for name in report["most_changed"])]
    return "\n".join([*lines, *report["next"]])
