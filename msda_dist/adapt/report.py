"""The report of `msda adapt`: three answers, and then the evidence for them."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from msda_dist.adapt import galleries
from msda_dist.adapt.answers import Answers, estimated, evidence_for
from msda_dist.adapt.candidates import DISTILLED
from msda_dist.adapt.charts import Bar, Curve, Curves, Link, Part, Row, Table, bar
from msda_dist.adapt.closing import closing_lines, pretend_target, reasons, role_of
from msda_dist.adapt.folder import ADAPTED_RUN, FINE_TUNED, LABELLING_PAGE, SOURCE_ONLY_RUN
from msda_dist.adapt.outcome import Background, Outcome
from msda_dist.adapt.ranking import RECALLS
from msda_dist.adapt.scores import Scores
from msda_dist.adapt.verdict import Verdict
from msda_dist.adapt.weak_classes import source_recalls, weakest_first
from msda_dist.data.loading.target_labels import OTHER
from msda_dist.progress import first_few, waiting
from msda_dist.reports.audit import PAGE as AUDIT_PAGE
from msda_dist.reports.drawing import short
from msda_dist.reports.page import FIGURES, REPORT, fill_page
from msda_dist.serving.card import NEEDS_LABELS, NOT_USABLE, READY, STATUS_WORDS
from msda_dist.stages.few_shot import TAUGHT
from msda_dist.stages.linear_probe import Centred, MixCorrected, Plain, SelfTrained
from msda_dist.stages.zero_shot import ZeroShot
from msda_dist.storage import ownership

_TONES = {READY: "good", NEEDS_LABELS: "doubtful", NOT_USABLE: "bad"}
_MODELS = {
    SOURCE_ONLY_RUN: "trained without this site's images",
    ADAPTED_RUN: "trained with this site's images, unlabelled",
    Plain.name: "logistic regression on the features",
    Centred.name: "logistic regression, with this site's features centred",
    MixCorrected.name: "logistic regression, centred for another class mix",
    SelfTrained.name: "logistic regression that also learnt from its surest answers",
    TAUGHT: "a classifier that also learnt from your labels",
    FINE_TUNED: "the network, fine-tuned on your labels",
    DISTILLED: "a smaller network that learnt the model's answers",
    ZeroShot.name: "a classifier made from the classes' names",
}
_WHY_NOT_THE_HIGHEST = (
    "The highest score does not decide alone, since a small lead may be chance. Among a frozen "
    "backbone's probes, the new site's own images choose, and a trial counts only if it is clearly "
    "worse or better than logistic regression."
)
_MAX_CLASSES_IN_A_MATRIX = 5
"""A phone has room for no more columns."""


def report(outcome: Outcome, say: Callable[[str], None]) -> None:
    """Write the page, and say the closing lines."""
    verdict, background, target = outcome.verdict, outcome.background, outcome.target
    with waiting("Drawing the report", seconds=2 + len(target.classes) / 100):
        answers = Answers.of(outcome)
        sections = {
            "Trials": _trials(verdict),
            "Baseline": _baseline(verdict),
            "Mistakes": (*galleries.mistakes(outcome), *_confusion(outcome)),
            "Reasons": reasons(verdict),
            "Classes": _classes(outcome),
            "Curves": _curves(verdict),
            "Sites": _sites(verdict),
            "Groups": _groups(verdict),
            "What it finds": galleries.by_class(outcome),
            "Heat maps": galleries.heat_maps(outcome),
            "Least certain images": galleries.least_certain(outcome),
            "Sources": _sources(verdict),
            "Data": _data(background),
            "Training": _training(verdict, background),
        }
        fill_page(
            outcome.request.out,
            "adapt/report.html",
            {heading: list(filter(None, parts)) for heading, parts in sections.items()},
            title=f"A model for {target.name}",
            notices=verdict.further_warnings,
            answers=answers,
            tone=_TONES[verdict.status],
            reason=verdict.reasons[0],
            labelling_page=LABELLING_PAGE,
        )
    say("\n".join(closing_lines(outcome, answers)))


def remove_report(out: Path) -> None:
    """A report of an earlier release has figures beside it, which would outlive their model."""
    names = "confusion", "curves", "by-class", "classes-and-sources", "least-certain"
    figures = [out / FIGURES / f"{name}.{kind}" for name in names for kind in ("png", "pdf")]
    for stale in out / REPORT, *figures:
        ownership.remove(stale, ownership.always)


def _trials(verdict: Verdict) -> Iterator[Part]:
    if not (rehearsal := verdict.rehearsal):
        return
    trials = sorted(rehearsal.trials, key=lambda trial: -trial.balanced_accuracy.value)
    rows = [Row(t.name, [bar(t.balanced_accuracy)], t.description, role_of(t)) for t in trials]
    caption = f"Each was scored on {pretend_target(rehearsal)}. Lines are 95% intervals."
    yield Table(caption, ["trial", "balanced accuracy"], rows)
    if not trials[0].is_chosen:
        yield _WHY_NOT_THE_HIGHEST
    tested = rehearsal.augmentation.items()
    if uses := [f"{'with' if is_used else 'without'} {kind}" for kind, is_used in tested]:
        yield f"Augmentation, as tested on the sources: {', '.join(uses)}."
    yield from rehearsal.notes


def _baseline(verdict: Verdict) -> Iterator[Part]:
    def row(name: str, scores: Scores, mark: str = "") -> Row:
        bars = [bar(scores.accuracy), bar(scores.balanced_accuracy)]
        return Row(name, bars, _MODELS.get(name, ""), mark)

    for scores, images, others in (
        (verdict.scores, "labelled images of this site", verdict.measured),
        (verdict.held_out, "held-out source images", None),
    ):
        if not scores:
            continue
        name, *figures = scores.baseline
        rows = [
            row(verdict.candidate, scores, "exported"),
            Row(f"always '{name}'", [Bar(figure) for figure in figures], mark="baseline"),
        ]
        rivals = others.candidates.items() if others else ()
        rows += [row(name, found) for name, found in rivals if name != verdict.candidate]
        caption = f"On {evidence_for(scores, images)}, with 95% intervals."
        if others and verdict.thresholds:
            caption += " Only the exported model has had its thresholds lowered."
        yield Table(caption, ["model", "accuracy", "balanced accuracy"], rows)


def _confusion(outcome: Outcome) -> Iterator[Part]:
    names, labels = [*outcome.target.classes, OTHER], outcome.judged_labels
    counts = Counter((label, outcome.fair_predictions[row]) for row, label in labels.items())
    if all(label == answer for label, answer in counts):
        return
    caveat = "The sample favours images on which two classifiers disagree."
    if len(columns := range(len(names) - 1)) <= _MAX_CLASSES_IN_A_MATRIX:
        rows = [
            Row(names[label], [f"{counts[label, answer]:,}" for answer in columns])
            for label in sorted(set(labels.values()))
        ]
        header = ["your label", *(f"called {short(names[answer], 24)}" for answer in columns)]
        yield Table(f"Your labels, by the model's answer. {caveat}", header, rows)
        return
    rows = [
        Row(names[label], [names[answer], f"{count:,}"])
        for (label, answer), count in counts.most_common()
        if label != answer
    ]
    header = ["your label", "was called", "images"]
    yield Table(f"The model's mistakes, the commonest first. {caveat}", header, rows)


def _classes(outcome: Outcome) -> Iterator[Part]:
    verdict, classes, signs = outcome.verdict, outcome.target.classes, weakest_first(outcome)
    marks = {s.name: "weak" if s.is_measured else "may be weak" for s in signs if s.is_weak}
    names = list(dict.fromkeys([*(sign.name for sign in signs), *classes]))
    if (scores := verdict.scores) and verdict.measured:
        aurocs = {
            name: Bar(*ranking.auroc, number_format="{:.2f}")
            for name, ranking in verdict.measured.rankings.items()
        }
        figures = {n: [bar(scores.recall[n]), bar(scores.precision[n])] for n in names}
        rows = [Row(n, [*figures[n], aurocs.get(n, "–")], mark=marks.get(n, "")) for n in names]
        caption = (
            f"From {evidence_for(scores, 'labels')}, reweighted to the site, with 95% intervals. "
            "Recall: how many of a class's images the model finds. Precision: how often it is "
            "right when it names the class."
        )
        yield Table(caption, ["class", "recall", "precision", "AUROC"], rows)
        marks = {}
    where, recalls = source_recalls(verdict)
    counts = outcome.predicted_counts
    shares = np.c_[counts / counts.sum(), outcome.class_prior]
    largest = shares.max()
    bars = {
        name: [Bar(share, number_format="{:.1%}", full=largest) for share in pair]
        for name, pair in zip(classes, shares, strict=True)
    }
    rows = [Row(n, [*bars[n], bar(recalls.get(n))], mark=marks.get(n, "")) for n in names]
    caption = (
        "Signs that need no label from this site. If a class's two shares differ, either the class "
        "mix has changed or the model is biased."
    )
    header = ["class", "share of predictions", "share of the sources", f"recall {where}"]
    yield Table(caption, header, rows)


def _curves(verdict: Verdict) -> Iterator[Part]:
    if not (verdict.measured and verdict.measured.rankings and (scores := verdict.scores)):
        return
    curves = []
    for name, ranking in verdict.measured.rankings.items():
        recall, precision = scores.recall[name], scores.precision[name]
        model = (recall.value, precision.value) if recall and precision else None
        points = list(zip(RECALLS, ranking.precisions, strict=True))
        curves.append(Curve(name, ranking.auroc, points, model))
    caption = (
        "The best precision at each recall, for each labelled class. The dot is the exported "
        "model, and --require recall:CLASS=VALUE moves it along the curve."
    )
    yield Curves(caption, sorted(curves, key=lambda curve: curve.auroc.value))


def _sites(verdict: Verdict) -> Iterator[Part]:
    rows = []
    for name, site in verdict.sites.items():
        accuracy = bar(site.measured.accuracy) if site.measured else estimated(site.estimate)
        status = STATUS_WORDS[site.status]
        rows.append(Row(name, [f"{site.images:,}", accuracy], site.findings[0].reason, status))
    if rows:
        yield Table("Each of the target's sites.", ["site", "images", "accuracy"], rows)


def _groups(verdict: Verdict) -> Iterator[Part]:
    rows = []
    for group in verdict.groups:
        shares = [f"{short(name)} {share:.0%}" for name, share in group.predicted.items()]
        note = f"Predicted: {first_few(shares)}."
        if recalls := sorted(group.recall.items(), key=lambda pair: pair[1].value):
            note += f" Recall: {first_few([f'{short(n)} {r.value:.0%}' for n, r in recalls])}."
        cells = f"{group.images:,}", f"{group.labelled:,}", bar(group.accuracy)
        rows.append(Row(group.name, cells, note))
    if rows:
        caption = "Each slide, patient or video of your table. The least accurate come first."
        yield Table(caption, ["group", "images", "labelled", "accuracy"], rows)


def _sources(verdict: Verdict) -> Iterator[Part]:
    accuracies = {name: Bar(found.accuracy) for name, found in verdict.old_sites.items()}
    rows = [
        Row(n, [Bar(share), accuracies.get(n, "–")]) for n, share in verdict.resemblance.items()
    ]
    caption = (
        "Resemblance is the share of target images whose most similar source image is in that "
        "source, among equally many of each."
    )
    if rows:
        yield Table(caption, ["source", "resemblance", "held-out accuracy"], rows)


def _data(background: Background) -> Iterator[Part]:
    yield from (background.read, *background.data_notes, *background.audit)
    if background.audit:
        yield Link(f"{AUDIT_PAGE} shows those images, and saves corrections.", AUDIT_PAGE)


def _training(verdict: Verdict, background: Background) -> Iterator[Part]:
    yield (
        f"The exported model is '{verdict.candidate}'. It has learnt from "
        f"{verdict.labels_trained_on:,} of your labels."
    )
    yield background.training
    held_out = background.held_out_accuracy
    if rows := [Row(f"{run}/", [Bar(got)]) for run, got in held_out.items() if got is not None]:
        caption = "Each is a run folder, whose curves 'msda report' draws."
        yield Table(caption, ["run", "accuracy on held-out source images"], rows)
    elif held_out:
        yield (
            "No source image was read. The given model's class statistics stood in for them, and "
            "source_only is that model as it was."
        )
