"""What MLflow is told of a run beside its metrics: its status, tags, data sets and files."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msda_dist.runs.folder import CONFIG, LOG, METRICS, RESULT
from msda_dist.runs.health import Fault
from msda_dist.runs.method_source import SOURCE
from msda_dist.runs.mlflow_client import AS_TRAINING
from msda_dist.runs.reader import RunReader
from msda_dist.storage.links import leads_out

NAME_TAG, NOTE_TAG = "mlflow.runName", "mlflow.note.content"
STATUS_TAG, FAULT_TAG = "msda.status", "msda.fault"
RUN_FILES = CONFIG, SOURCE, LOG, METRICS, RESULT, "report.html", "figures/*", "tables/*"

_DETAILS = "engine", "provenance", "oracle", "warnings", "best_checkpoint"
_MARKDOWN = re.compile(r"[\\`*|<>&~#!\[\]]|(?<![^\W_])_|_(?![^\W_])")
"""An underscore inside a word is safe."""


class Ending(NamedTuple):
    """How a run that is over has ended."""

    status: str
    """Ours, such as `finished`, `diverged` or `stopped`."""
    fault: Fault | None = None

    def in_mlflow(self, has_result: bool) -> str:
        """A run that reached its end is FINISHED, even if its model is of no use."""
        return "FINISHED" if has_result else "FAILED" if self.fault else "KILLED"


def origin_tags(record: Mapping[str, Any]) -> dict[str, str]:
    """The code that began the run, and the run that it branches from."""
    code = record.get("code", {})
    tags = {
        "mlflow.source.type": "LOCAL",
        "mlflow.source.name": f"msda_dist {code.get('version', '')}".strip(),
        "mlflow.source.git.commit": code.get("commit"),
        "msda.version": code.get("version"),
        "msda.code_modified": "true" if code.get("modified") else None,
    }
    tags |= {f"msda.parent.{name}": value for name, value in (record.get("parent") or {}).items()}
    return {name: str(value) for name, value in tags.items() if value is not None}


def result_tags(result: Mapping[str, Any]) -> dict[str, str]:
    details = {key: result[key] for key in _DETAILS if result.get(key) is not None}
    details["target_labels"] = result.get("target_labels", 0)
    return {safe_key(key): str(value) for key, value in leaves(details)}


def description(run: RunReader, fault: Fault | None, parent_page: str | None) -> str:
    """Markdown for the top of the run's page: what went wrong, and where it began."""
    lines = [f"**The run has {fault.kind}.** {escaped(fault.reason)}"] if fault else []
    lines += [escaped(advice)] if (advice := run.failure.get("advice")) else []
    warnings = run.result.get("warnings", ())
    lines += [f"Warning: {escaped(text)}" for text in warnings if not fault or text != fault.reason]
    if parent := run.record.get("parent"):
        name = escaped(str(parent["run"]))
        link = f"[{name}]({parent_page})" if parent_page else name
        lines.append(f"It branches from step {parent['step']} of {link}.")
    return "\n\n".join(lines)


def datasets(record: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, str]]]:
    """What each part of a domain is used for, and the fields of MLflow's `Dataset` for it."""
    config = record["config"]
    unknown_sizes = {
        "training": dict.fromkeys(config["data.sources"] or ()),
        "adaptation": {config["data.target"]: None},
    }
    root = config["data.root"]
    scheme = root.partition("://")[0] if "://" in root else "local"
    for use, domains in record.get("images", unknown_sizes).items():
        for domain, count in domains.items():
            sites = [domain, *domain.removesuffix(" (labelled)").split(",")]
            hashes = [record["identity"].get(f"shards of {site}") for site in sites]
            # MLflow keeps one profile for a name and a digest, so the digest has the count too.
            digest = (hashes[0] or "".join(each[:8] for each in hashes if each))[:24]
            fields = {
                "name": f"{domain} ({use})",
                "digest": digest if count is None else f"{digest}-{count}",
                "source_type": "http" if scheme == "https" else scheme,
                "source": json.dumps({"url" if scheme.startswith("http") else "uri": root}),
            }
            yield use, fields | ({} if count is None else {"profile": f'{{"num_rows": {count}}}'})


def files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """The folder may be another person's, and a link out of it could lead to a private file."""
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return [p for p in found if p.is_file() and p.name[0] != "." and not leads_out(p, folder)]


def ended_at(run: RunReader) -> float | None:
    """From the folder's contents, since a copy's files have other times."""
    times = [run.failure.get("time", 0), *(line.get("time", 0) for line in run.lines[-1:])]
    if "started" in run.record and run.result:
        seconds = run.result["seconds"]
        times.append(run.record["started"] + seconds["total"] - seconds.get("start_up", 0))
    return max(times) or None


def page_of(run: Any) -> str:
    """A link to an MLflow run, from another of MLflow's pages."""
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?{AS_TRAINING}"


def escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def safe_key(name: str) -> str:
    """Domain names may hold what MLflow refuses in a key. Escapes keep different names apart."""
    return re.sub(r"[^\w\- /]", lambda sign: f"_{ord(sign[0]):x}", name)[:250]


def leaves(tree: Mapping[str, Any], skip: str = "", prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if not isinstance(value, dict):
            yield prefix + name, value
        elif name != skip:
            yield from leaves(value, skip, f"{prefix}{name}/")
