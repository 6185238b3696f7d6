"""`msda eval`"""

import argparse
import json
from heapq import nlargest
from typing import Any

from msda_dist.cli.steps import add_step, tell
from msda_dist.cli.tables import print_table
from msda_dist.errors import InputError, unknown
from msda_dist.progress import track

_KEYS = ("data.root", "data.target", "data.split", "engine.device")
_HEADLINES = {
    "accuracy": "accuracy",
    "mean_class_accuracy": "mean per-class accuracy",
    "macro_f1": "macro F1",
    "top5_accuracy": "top-5 accuracy",
    "calibration_error": "calibration error (ECE)",
    "auroc": "AUROC of known against unknown",
    "known_accuracy": "known classes' mean, with --unknown",
    "unknown_found": "unknown images found",
    "h_score": "H-score",
}
_PER_CLASS = ("accuracy", "precision", "f1")
_MAX_MATRIX_WIDTH, _MAX_CONFUSIONS = 20, 20


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "eval",
        help="score a model on a labelled domain",
        usage="msda eval RUN [key=value ...] [--step N] [--json]",
        description="By default, on the images that the run itself was scored on.",
    )
    parser.add_argument("folder", metavar="RUN", help="a run folder or an export")
    parser.add_argument(
        "words", nargs="*", metavar="key=value",
        help="data.root, data.target, data.split (train, val, test or all) and engine.device",
    )  # fmt: skip
    add_step(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    given = dict(word.partition("=")[::2] for word in arguments.words)
    if mistakes := [key for key in given if key not in _KEYS]:
        raise InputError(unknown("key of eval", mistakes[0].partition(":")[0], _KEYS))
    root, domain, split, device = (given.get(key) or None for key in _KEYS)
    from msda_dist.serving.loading import LoadedModel
    from msda_dist.serving.scoring import score

    model = LoadedModel(arguments.folder, device or "auto", step=arguments.step, say=tell)
    scores = score(model, root, domain, split, track)
    if arguments.json:
        print(json.dumps(scores, indent=2))
    else:
        _print_scores(scores)


def _print_scores(scores: dict[str, Any]) -> None:
    where = "/".join(filter(None, (scores["domain"], scores["split"])))
    heading = [f"{where}, {scores['labelled']:,} labelled images", "%"]
    shown = [(name, scores[key]) for key, name in _HEADLINES.items() if key in scores]
    shown += [(f"accuracy on {name}", share) for name, share in scores.get("sites", {}).items()]
    print_table([heading, *([name, _percent(value)] for name, value in shown)])
    rows = [
        [name, f"{of_class['count']:,}", *(_percent(of_class[key]) for key in _PER_CLASS)]
        for name, of_class in scores["classes"].items()
    ]
    for table in ([["class", "images", "accuracy", "precision", "F1"], *rows], _confusions(scores)):
        print()
        print_table(table)
    if scores["trained_on"]:
        print(
            f"Warning: the model trained on the labels of {scores['trained_on']:,} of these images."
        )
    if missing := scores["unknown_classes"]:
        print(f"Warning: the model lacks {', '.join(missing)}. Accuracy counts them as errors.")
    for warning in scores["warnings"]:
        print(f"Warning: {warning}")


def _confusions(scores: dict[str, Any]) -> list[list[str]]:
    """Tabulate the confusion matrix, or only its largest errors if it is too wide to read."""
    names, matrix = list(scores["classes"]), scores["confusion"]
    if len(names) <= _MAX_MATRIX_WIDTH:
        rows = [[name, *map(str, row)] for name, row in zip(names, matrix, strict=True)]
        return [["true ↓, predicted →", *names], *rows]
    errors = [
        (count, true, guess)
        for true, of_class in scores["classes"].items()
        for guess, count in of_class["predicted_as"].items()
        if guess != true
    ]
    rows = [[true, guess, f"{n:,}"] for n, true, guess in nlargest(_MAX_CONFUSIONS, errors)]
    return [["true (--json has all)", "predicted", "images"], *rows]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"
