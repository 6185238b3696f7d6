"""An audit as a table, and as a page on which to correct the labels."""

import csv
import io
from pathlib import Path
from typing import Any

from msda_dist.data.class_names import CANNOT_TELL
from msda_dist.monitoring.audit import DUPLICATE, LABEL, OUTLIER, Audit, Issue
from msda_dist.reports.page import jpeg_url, render
from msda_dist.storage import ownership
from msda_dist.storage.spreadsheets import as_text

TABLE, PAGE = "audit.csv", "audit.html"

_THUMBNAIL, _MAX_SHOWN, _MAX_SETS, _MAX_OF_A_SET = 144, 400, 150, 6


def check_replaceable(out: Path) -> None:
    for name in TABLE, PAGE:
        ownership.check_replaceable(out / name)


def write_audit(audit: Audit, out: Path, commands: list[str]) -> None:
    """Each of `commands` takes the corrections, once `--labels` is added."""
    images = audit.images
    (writer := csv.writer(text := io.StringIO())).writerow(
        ["path", "issue", "score", "suggestion", "domain", "given_label"]
    )
    for issue in audit.issues:
        kind, row, score, _ = issue
        names = _suggestion(audit, issue), images.domains[row], images.label_name(row)
        writer.writerow([as_text(images.paths[row]), kind, f"{score:.6f}", *map(as_text, names)])
    ownership.write(out / TABLE, text.getvalue().encode(errors="backslashreplace"))

    labels, outliers, sets = audit.of_kind(LABEL), audit.of_kind(OUTLIER), audit.sets_of_copies
    sections = [
        {
            "heading": "Labels that may be wrong",
            "about": "The likeliest come first. Each was judged without its own label.",
            "blocks": [[_card(audit, issue) for issue in labels[:_MAX_SHOWN]]] if labels else [],
            "more": max(0, len(labels) - _MAX_SHOWN),
        },
        {
            "heading": "Copies",
            "about": "Each row is one image, perhaps resized or saved again, and counts as one.",
            "blocks": [
                [
                    _card(audit, Issue(DUPLICATE, row, 0), audit.about_copies(rows))
                    for row in rows[:_MAX_OF_A_SET].tolist()
                ]
                for rows in sets[:_MAX_SETS]
            ],
            "more": sum(map(len, sets)) - sum(len(r[:_MAX_OF_A_SET]) for r in sets[:_MAX_SETS]),
        },
        {
            "heading": "Odd images",
            "about": "These are blank, or unlike the rest of their domain.",
            "blocks": [[_card(audit, issue) for issue in outliers[:_MAX_SHOWN]]]
            if outliers
            else [],
            "more": max(0, len(outliers) - _MAX_SHOWN),
        },
    ]
    page = render(
        "reports/audit.html",
        summary=audit.summary(),
        sections=[section for section in sections if section["blocks"]],
        classes=[[name, as_text(name)] for name in images.classes],
        left_out=CANNOT_TELL,
        commands=commands,
    )
    ownership.write(out / PAGE, page)


def _suggestion(audit: Audit, issue: Issue) -> str:
    if issue.kind == LABEL:
        return audit.images.classes[issue.other]
    return audit.images.paths[issue.other] if issue.kind == DUPLICATE else ""


def _card(audit: Audit, issue: Issue, remark: str = "") -> dict[str, Any]:
    images, row = audit.images, issue.row
    path, domain = images.paths[row], str(images.domains[row])
    return {
        "url": jpeg_url(images.pixels([row], _THUMBNAIL)[0]),
        "path": path,
        "domain": domain,
        "cells": [as_text(path), as_text(domain)],
        "label": images.label_name(row),
        "suggested": issue.other if issue.kind == LABEL else None,
        "remark": remark or f"score {issue.score:.2f}",
    }
