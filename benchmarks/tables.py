"""Write the docs' tables of measured runs from their records.

python -m benchmarks.tables

A table stands between `<!-- records: NAME -->` and `<!-- end -->`. NAME is a queue, which names its
layout; `sites`; `students`; or a command of `commands.yaml`, whose later tables are `NAME/2` and so
on.
`QUEUE/shares` compares the classes' shares in a queue's runs.
`sites/estimates` has the verdicts.
"""

import json
import re
import shlex
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev

import yaml

from benchmarks import record as recording
from benchmarks.measure import QUEUES, RECORDS
from msda_dist.reports.published import published

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
_PLACE = re.compile(r"(<!-- records: (\S+) -->\n).*?(<!-- end -->)", re.S)
_NETWORKS = {
    "dinov2": "DINOv2",
    "siglip": "SigLIP",
    "resnet-18": "ResNet-18",
    "small_cnn": "`small_cnn`",
}


def records_of(queue):
    return {path.stem: json.loads(path.read_text()) for path in (RECORDS / queue).glob("*.json")}


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def percent(share):
    return f"{100 * share:z.1f}"


def by_settings(queue, records):
    """A row for each run, with the settings that set it apart."""
    rows = []
    for name in filter(records.__contains__, queue["runs"]):
        result, words = records[name]["result"], shlex.split(queue["runs"][name])
        settings = " ".join(word for word in words if not word.startswith("method.name="))
        figures = (percent(result[key]) for key in ("accuracy", "accuracy_with_target_statistics"))
        rows.append([f"`{result['method']}`", settings and f"`{settings}`", *figures])
    return markdown(["method", "settings", "accuracy", "with the target's statistics"], rows)


def over_seeds(queue, records):
    """A row for the runs `ROW-seed-N`. Its gain is over the first row, seed by seed."""

    def spread(values, digits=1):
        deviation = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
        return f"{fmean(values):.{digits}f}{deviation}" if values else ""

    rows, baseline = [], None
    for row, label in queue["rows"].items():
        runs = {n.removeprefix(row): r for n, r in records.items() if n.startswith(f"{row}-seed-")}
        accuracies = {seed: 100 * run["result"]["accuracy"] for seed, run in runs.items()}
        gains = [a - baseline[seed] for seed, a in accuracies.items() if seed in (baseline or {})]
        curves = [run["curve"].get("share_with_positive") for run in runs.values()]
        shares = [100 * fmean(curve) for curve in curves if curve]
        indexes = [run["result"]["cluster_index"] for run in runs.values()]
        figures = spread([*accuracies.values()]), spread(gains), spread(shares), spread(indexes, 2)
        rows.append([label, str(len(runs)), *figures])
        baseline = accuracies if baseline is None else baseline
    header = ["", "seeds", "accuracy", "gain", "rows with a positive, %", "cluster index"]
    return markdown(header, rows)


def beside_the_paper(queue, records):
    """A row for the runs `METHOD-TARGET`, with the CMSS paper's figures in brackets."""
    benchmark, rows = published()[queue["benchmark"]], []
    *targets, _ = benchmark.columns
    for method, label in queue["rows"].items():
        runs = [records.get(f"{method}-{target}") for target in targets]
        ours = [run and run["result"]["accuracy"] for run in runs]
        cells = ["–" if share is None else percent(share) for share in ours]
        cells.append("–" if None in ours else percent(fmean(ours)))
        if printed := benchmark.papers["cmss"].get(method):
            cells = [f"{a} ({b.split()[0]})" for a, b in zip(cells, printed, strict=True)]
        rows.append([label, *cells])
    return markdown(["ours (the paper's)", *benchmark.columns], rows)


def by_class_shares(queue, records):
    """A row for each run `METHOD-TARGET` whose record has the overlaps of the classes' shares."""
    pairs = "sources_and_target", "predictions_and_sources", "predictions_and_target"
    rows = []
    for name in queue["runs"]:
        if found := records.get(name, {}).get("overlaps"):
            result = records[name]["result"]
            figures = map(percent, [*map(found.get, pairs), result["accuracy"]])
            rows.append([result["domain"], queue["rows"][result["method"]], *figures])
    header = ["target", "method", *(pair.replace("_", " ") for pair in pairs), "accuracy"]
    return markdown(header, sorted(rows, key=lambda row: row[0]))


def beside_the_baselines(records, baselines):
    """A row for each target of `benchmarks.sites`. The gain is over the best baseline.

    Both sides train for so many minutes, so a baseline from another processor is left out.
    """
    rows, compared = [], []
    for name, record in sorted(records.items()):
        ours, verdict = record["result"]["balanced_accuracy"], record["verdict"]
        cells = ["–", "–", percent(ours), "–"]
        if (found := baselines.get(name)) and found["hardware"] == record["hardware"]:
            regressions = filter(None, [found["frozen"], record.get("frozen_siglip")])
            frozen = max(each["balanced_accuracy"] for each in regressions)
            trained = found["fine_tuned"]["balanced_accuracy"]
            compared.append([frozen, trained, ours, ours - max(frozen, trained)])
            cells = list(map(percent, compared[-1]))
        network = next(label for key, label in _NETWORKS.items() if key in verdict["training"])
        area = f"{record['result']['auroc']:.2f}"
        rows.append([name, *cells, area, f"{network}, `{verdict['candidate']}`"])
    means = [percent(fmean(column)) for column in zip(*compared, strict=True)]
    rows.append([f"mean of the {len(compared)} with baselines", *means, "", ""])
    header = ["target", "frozen", "fine-tuned", "`msda adapt`", "gain", "AUROC", "model"]
    return markdown(header, rows)


def beside_the_estimates(records):
    """A row for each target of `benchmarks.sites`. A positive error is a promise not kept."""
    rows, errors = [], []
    for name, record in sorted(records.items()):
        truth, estimate = record["result"]["accuracy"], record["estimate"]
        errors.append(estimate["accuracy"] - truth)
        span = f"{100 * estimate['low']:.0f} to {100 * estimate['high']:.0f}"
        figures = percent(truth), percent(estimate["accuracy"]), span, percent(errors[-1])
        rows.append([name, *figures, f"`{record['verdict']['status']}`"])
    rows.append(["mean size", "", "", "", percent(fmean(map(abs, errors))), ""])
    return markdown(["target", "accuracy", "estimate", "its range", "error", "status"], rows)


def beside_the_teachers(records):
    """A row for each target of `benchmarks.students`."""
    rows = []
    for name, record in sorted(records.items()):
        result, found = record["result"], record["verdict"]["distilled"]
        teacher, student = result["teacher"], result["student"]
        figures = map(percent, [teacher, student, student - teacher, found["agreement"]["value"]])
        times = (f"{ms:.0f}" for ms in (found["before"]["ms"], result["dinov2_ms"]))
        network = f"`{found['backbone'].rpartition('/')[2]}` at {found['image_size']} px"
        rows.append([name, *figures, *times, f"{found['after']['ms']:.1f}", network])
    header = ["target", "teacher", "student", "change", "agreement on unseen images"]
    return markdown([*header, "teacher, ms", "DINOv2, ms", "student, ms", "the student"], rows)


LAYOUTS = {"settings": by_settings, "seeds": over_seeds, "paper": beside_the_paper}


def hardware_of(records):
    """A line that counts the runs on each processor, and in each precision."""
    counts = Counter(
        " in ".join(filter(None, (r["hardware"]["processor"], r["result"].get("precision"))))
        for r in records.values()
    )
    places = [f"{count} on {place}" for place, count in sorted(counts.items())]
    return f"\n*Runs, on one core each: {'; '.join(places)}.*\n" if places else ""


def printed_by(record, number):
    """A command's table. Its first has the command and the hardware above it."""
    table = "".join(f"{line}\n" for line in record["tables"][number - 1])
    if number > 1:
        return table
    threads = record["hardware"]["threads"]
    place = f"{record['hardware']['processor']}, {threads} thread{'s' if threads > 1 else ''}"
    return f"```sh\n{record['command']}\n# Measured on {place}.\n```\n\n{table}"


def table_of(mark):
    name, _, part = mark.partition("/")
    if name in recording.COMMANDS:
        return printed_by(records_of(recording.FOLDER)[name], int(part or 1))
    records = records_of(name)
    if mark == "sites/estimates":
        return beside_the_estimates(records)
    if name == "sites":
        return beside_the_baselines(records, records_of("site-baselines")) + hardware_of(records)
    if name == "students":
        return beside_the_teachers(records) + hardware_of(records)
    queue = yaml.safe_load((QUEUES / f"{name}.yaml").read_text())
    if part == "shares":
        return by_class_shares(queue, records)
    return LAYOUTS[queue["layout"]](queue, records) + hardware_of(records)


def with_tables(text):
    return _PLACE.sub(lambda found: found[1] + table_of(found[2]) + found[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page.read_text()))
