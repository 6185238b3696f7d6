"""The verdict, as the last lines on the console."""

from collections.abc import Iterator

from msda_dist.adapt.answers import Answers, estimated, evidence_for, percent
from msda_dist.adapt.decision import Rehearsal, TrialScore
from msda_dist.adapt.folder import EXPORT, LABELLING_PAGE, SAMPLE
from msda_dist.adapt.outcome import Outcome
from msda_dist.adapt.verdict import ESTIMATE_NOTE, Verdict
from msda_dist.progress import first_few
from msda_dist.reports.audit import PAGE as AUDIT_PAGE
from msda_dist.reports.page import REPORT, without_controls
from msda_dist.serving.card import STATUS_WORDS

_MAX_SOURCES = 20


def closing_lines(outcome: Outcome, answers: Answers) -> Iterator[str]:
    out = outcome.request.out
    yield from map(without_controls, _findings(outcome, answers))
    yield f"The model is in {out / EXPORT}, and the report is {out / REPORT}"
    for number, (text, command) in enumerate(answers.steps):
        for name in LABELLING_PAGE, SAMPLE:
            text = text.replace(name, str(out / name))
        yield from ("", f"{'Also' if number else 'Next'}: {text}", f"  {command}")


def reasons(verdict: Verdict) -> Iterator[str]:
    yield from verdict.reasons
    yield from (why for why in verdict.chosen_because if why not in verdict.further_warnings)
    if verdict.estimate and not verdict.measured:
        yield f"Accuracy on the target: {estimated(verdict.estimate)}. {ESTIMATE_NOTE}"


def pretend_target(rehearsal: Rehearsal) -> str:
    if rehearsal.held_out_source is None:
        return f"{rehearsal.images:,} held-out source images, which cannot show a change of site"
    return f"{rehearsal.images:,} images of '{rehearsal.held_out_source}' as a pretend target"


def role_of(trial: TrialScore) -> str:
    roles = {"chosen": trial.is_chosen, "baseline": trial.is_baseline}
    return ", ".join(role for role, has_it in roles.items() if has_it)


def _findings(outcome: Outcome, answers: Answers) -> Iterator[str]:
    verdict, background = outcome.verdict, outcome.background
    yield ""
    if background.read:
        yield background.read
    yield (
        f"Verdict: {STATUS_WORDS[verdict.status]} (status: {verdict.status}). The exported model "
        f"is `{verdict.candidate}`."
    )
    yield from reasons(verdict)
    if verdict.rehearsal:
        yield _rehearsal(verdict.rehearsal)
    yield from _figures(verdict)
    yield from (f"Warning: {text}" for text in verdict.further_warnings)
    if count := len(background.data_notes):
        yield f"There are {count} warning(s) about the data, above and in the report."
    if background.audit:
        yield f"The data ({outcome.request.out / AUDIT_PAGE}): {' '.join(background.audit)}"
    yield f"Classes: {answers.about_classes}"
    yield from (f"  {sign.name}: {sign.text}" for sign in answers.classes)


def _rehearsal(rehearsal: Rehearsal) -> str:
    figures = [
        f"`{trial.name}` ({role_of(trial)}) {percent(trial.balanced_accuracy)}"
        for trial in sorted(rehearsal.trials, key=lambda trial: not trial.is_chosen)
        if trial.is_chosen or trial.is_baseline
    ]
    return (
        f"{len(rehearsal.trials)} trial(s) were scored on {pretend_target(rehearsal)}. Balanced "
        f"accuracy: {'; '.join(figures)}."
    )


def _figures(verdict: Verdict) -> Iterator[str]:
    for scores, images in (
        (verdict.scores, "labelled target images"),
        (verdict.held_out, "held-out source images"),
    ):
        if scores:
            baseline = scores.baseline
            yield (
                f"On {evidence_for(scores, images)}: accuracy {percent(scores.accuracy)} and "
                f"balanced accuracy {percent(scores.balanced_accuracy)}, where always "
                f"'{baseline.name}' has {baseline.accuracy:.0%} and "
                f"{baseline.balanced_accuracy:.0%}."
            )
    for name, site in verdict.sites.items():
        accuracy = percent(site.measured.accuracy) if site.measured else estimated(site.estimate)
        yield f"On '{name}': {site.status}; accuracy {accuracy}. {site.findings[0].reason}"
    if old := [f"{name} {found.accuracy:.0%}" for name, found in verdict.old_sites.items()]:
        yield f"Held-out accuracy by source: {first_few(old, _MAX_SOURCES)}."
