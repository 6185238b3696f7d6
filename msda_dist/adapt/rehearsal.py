"""Choosing a network, its augmentation and whether to adapt, by trials on held-out labels."""

from dataclasses import dataclass, field, replace

import numpy as np

from msda_dist.adapt.budget import Length
from msda_dist.adapt.decision import (
    COLOUR,
    FLIPS,
    FOURIER,
    TURNS,
    Decision,
    Rehearsal,
    Start,
    TrialScore,
    going_on,
    trial_of_probe,
    with_augmentation,
)
from msda_dist.adapt.folder import ADAPTED_RUN, SOURCE_ONLY_RUN
from msda_dist.adapt.networks import Network
from msda_dist.adapt.planning import Plan
from msda_dist.adapt.scores import Scores, score_all
from msda_dist.adapt.setup import Say
from msda_dist.adapt.trials import Logits, Trials
from msda_dist.adapt.witnesses import Witnesses, expected_on_target
from msda_dist.features.grouping import balanced_weights
from msda_dist.methods.cmsda_plus import CmsdaPlus
from msda_dist.stages.linear_probe import PROBES, Plain

_KEYS_OF = {
    FLIPS: "augment.flip",
    TURNS: "augment.turns",
    COLOUR: "augment.operations",
    FOURIER: "method.fourier",
}
"""A kind of augmentation is not tested if the user has set its key."""
_CLEARLY = 2
"""A difference of so many standard errors is clear."""
_NO_OTHER_SITE = (
    "No source could be held out whole, so the trials were scored on held-out images of the sites "
    "that they learnt from. That cannot show how a change of site affects them."
)


def rehearse(trials: Trials, say: Say) -> tuple[Decision, Witnesses]:
    """Every rank calls this, and gets the same result."""
    return _Rehearsing(trials, say).decide()


@dataclass
class _Rehearsing:
    trials: Trials
    say: Say
    logits: dict[str, Logits] = field(default_factory=dict)
    scores: dict[str, TrialScore] = field(default_factory=dict)
    likely_probes: dict[str, str] = field(default_factory=dict)
    """For each frozen network, the trial of the probe that it would be exported with."""
    harmful_probes: dict[str, list[str]] = field(default_factory=dict)
    """For each frozen network, the probes that did clearly worse than the plain one."""
    augmentation: dict[str, bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0

    def decide(self) -> tuple[Decision, Witnesses]:
        trials, budget = self.trials, self.trials.budget
        networks, larger = budget.first_networks, budget.larger_backbone
        if source := trials.held_out_source:
            self.say(f"Rehearsing, with '{source}' as a pretend target.")
        else:
            self.say(f"Rehearsing. {_NO_OTHER_SITE}")
            self.notes.append(_NO_OTHER_SITE)
        trained = [network for network in networks if not network.is_frozen]
        if trained:
            symmetries = zip((FLIPS, TURNS), trials.symmetries(), strict=True)
            self.augmentation = {kind: holds for kind, holds in symmetries if self._may_test(kind)}
        for network in networks:
            self.seconds += self._first_trial(network)
        if larger and budget.is_quick_to_try(larger):
            networks = [self._better_backbone(n, larger) if n.is_frozen else n for n in networks]

        winner, start = self._winner_among(networks)
        self._note_any_upset(winner, networks)
        if larger and winner.is_frozen and not budget.is_quick_to_try(larger):
            winner = self._better_backbone(winner, larger)
        chosen, adapts = winner.name, None
        if start and not winner.is_frozen:
            start.trial, chosen, adapts = self._further_trials(winner, start.trial)

        scores, held_out = list(self.scores.values()), len(trials.labels(trials.held_out))
        rehearsal = Rehearsal(source, held_out, scores, self.augmentation, self.notes)
        decision = Decision(
            network=winner.name,
            start=start,
            adapts=adapts,
            harmful_probes=self.harmful_probes.get(winner.name, []),
            helpful_probe=self._helpful_probe(winner) if source and winner.is_frozen else None,
            rehearsal=rehearsal.with_chosen(self.likely_probes.get(chosen, chosen)),
            seconds=self.seconds,
        )
        losers = [n.name for n in budget.networks if n is not winner and n.name in self.logits]
        others = [self.logits[name] for name in losers]
        return decision, Witnesses.fit(trials, self.logits[chosen], others)

    def _first_trial(self, network: Network) -> float:
        """Returns the seconds that it costs."""
        name, budget = network.name, self.trials.budget
        if network.is_frozen:
            self._try_probes(network, length := budget.frozen_trial(network))
        else:
            length = budget.first_trial(network)
            plan = with_augmentation(self._plan(network), self.augmentation)
            self._train(name, f"{name}, fine-tuned", plan, SOURCE_ONLY_RUN, length, None)
        self.scores[name] = replace(self.scores[name], is_baseline=True)
        return length.seconds

    def _try_probes(self, frozen: Network, length: Length) -> None:
        self.say(f"Trial: {(name := frozen.name)}, frozen.")
        probes, automatic = self.trials.frozen(frozen, length)
        self.likely_probes[name], self.harmful_probes[name] = name, []
        self._record(name, f"{name}, frozen, with logistic regression", probes.pop(Plain.name))
        for probe, logits in probes.items():
            trial = trial_of_probe(name, probe)
            self._record(trial, f"{name}, frozen, with the probe {probe}", logits)
            if self._hurts(trial, name, _CLEARLY):
                self.harmful_probes[name].append(probe)
            elif probe == automatic:
                self.likely_probes[name] = trial

    def _better_backbone(self, smaller: Network, larger: Network) -> Network:
        """The larger one wins unless it is clearly behind, since an easy source shows no gain.

        If it loses, its time is not counted. The smaller one would be left with tiny images.
        """
        budget = self.trials.budget
        if self.seconds + budget.frozen_trial(larger).seconds > budget.seconds:
            self.notes.append(f"There was no time to try {larger.name}.")
            return smaller
        self.say(f"There is time for the larger {larger.name}, which reads every image once.")
        seconds = self._first_trial(larger)
        of_larger, of_smaller = map(self._best_probe_trial, (larger, smaller))
        if self._hurts(of_larger, of_smaller, _CLEARLY):
            return smaller
        if self._hurts(of_larger, of_smaller, 0):
            self.notes.append(
                f"{smaller.name} scored higher than {larger.name}, but not clearly, so the larger "
                "backbone was taken."
            )
        self.seconds += seconds
        return larger

    def _best_probe_trial(self, frozen: Network) -> str:
        """Backbones are compared by this, since one unlucky probe says little of the features."""
        names = (trial_of_probe(frozen.name, probe) for probe in PROBES)
        return max(names, key=lambda name: self.scores[name].balanced_accuracy.value)

    def _winner_among(self, networks: list[Network]) -> tuple[Network, Start | None]:
        """Also returns the trial from which the best fine-tuned network can go on."""
        labels = self.trials.labels(self.trials.held_out)
        expected = {n.name: expected_on_target(self.logits[n.name], labels) for n in networks}
        ranked = sorted(networks, key=lambda network: -expected[network.name])
        best_frozen = next((network for network in ranked if network.is_frozen), None)
        best_trained = next((network for network in ranked if not network.is_frozen), None)
        winner = self._leader(ranked[0], best_frozen)
        if not best_trained:
            return winner, None
        trial = best_trained.name
        if where := winner.is_frozen and self._where_weak(winner, expected[winner.name]):
            winner, trial = self._second_chance(best_trained, winner, where)
        return winner, Start(network=best_trained.name, trial=trial)

    def _helpful_probe(self, frozen: Network) -> str | None:
        """The best of the probes that the plain one is clearly behind."""
        trials = {probe: trial_of_probe(frozen.name, probe) for probe in PROBES}
        ahead = {
            probe: self.scores[trial].balanced_accuracy.value
            for probe, trial in trials.items()
            if self._hurts(frozen.name, trial, _CLEARLY)
        }
        return max(ahead, key=ahead.__getitem__, default=None)

    def _further_trials(self, network: Network, start: str) -> tuple[str, str, bool | None]:
        """Try colour, adapting and Fourier mixing in turn, and keep each that does no harm.

        All go on from `start` for equally many steps. Returns the best trial on the sources
        alone, the best of all, and whether that one adapts.
        """
        method = self.trials.setup.config(ADAPTED_RUN).method_class.name
        tests_colour = self._may_test(COLOUR)
        tests_fourier = self._may_test(FOURIER) and method == CmsdaPlus.name
        length = self.trials.budget.further_trials(network, 1 + tests_colour, 1 + tests_fourier)
        if not length:
            self.notes.append(
                "There was no time to try adapting, colour changes or Fourier mixing."
            )
            return start, start, None
        self.seconds += length.seconds

        def go_on(suffix: str, description: str, run: str, added: str | None = None) -> str:
            used = self.augmentation | ({added: True} if added else {})
            plan = going_on(with_augmentation(self._plan(network), used))
            name = f"{network.name}-{suffix}"
            self._train(name, f"{network.name}, {description}", plan, run, length, start)
            return name

        def better_of(control: str, trial: str, kind: str) -> str:
            self.augmentation[kind] = not self._hurts(trial, control)
            return trial if self.augmentation[kind] else control

        alone = go_on("longer", "fine-tuned for longer", SOURCE_ONLY_RUN)
        if tests_colour:
            trial = go_on(COLOUR, "for longer, with colour changes", SOURCE_ONLY_RUN, COLOUR)
            alone = better_of(alone, trial, COLOUR)
        adapted = go_on("adapted", f"for longer, with {method}", ADAPTED_RUN)
        if tests_fourier:
            trial = go_on(
                FOURIER, f"for longer, with {method} and Fourier mixing", ADAPTED_RUN, FOURIER
            )
            adapted = better_of(adapted, trial, FOURIER)
        adapts = self.trials.setup.names_a_method or not self._hurts(adapted, alone)
        return alone, adapted if adapts else alone, adapts

    def _leader(self, most_promising: Network, best_frozen: Network | None) -> Network:
        """Frozen features travel further between sites, so fine-tuning must lead on both counts.

        Nor does it win if a probe that adapts is clearly ahead of it.
        """
        leader = max(best_frozen or most_promising, most_promising, key=self._first_score)
        if best_frozen and not leader.is_frozen:
            probe = self.likely_probes[best_frozen.name]
            return best_frozen if self._hurts(leader.name, probe, _CLEARLY) else leader
        return leader

    def _where_weak(self, frozen: Network, on_target: float) -> str | None:
        """Where its probe gets less than half of the way from chance to perfect, if anywhere."""
        labels, chance = self.trials.labels(self.trials.validation), 1 / self.trials.budget.classes
        is_right = self.logits[frozen.name].validation.argmax(1) == labels
        scores = {
            "even on the sites that it learnt from": balanced_weights(labels) @ is_right,
            "on the target, to judge by its confidence there": on_target,
        }
        return next((where for where, score in scores.items() if score < (1 + chance) / 2), None)

    def _second_chance(self, trained: Network, frozen: Network, where: str) -> tuple[Network, str]:
        """Fine-tuning gains from more time, so it wins unless a longer trial is clearly behind.

        Returns the winner, and the longest trial of the trained network.
        """
        trial = trained.name
        if self._hurts(trial, frozen.name, _CLEARLY):
            length, trial = self.trials.budget.second_trial(trained), f"{trained.name}-again"
            plan = with_augmentation(self._plan(trained), self.augmentation)
            description = f"{trained.name}, fine-tuned three times as long"
            self._train(trial, description, plan, SOURCE_ONLY_RUN, length, trained.name)
            self.seconds += length.seconds
            if self._hurts(trial, frozen.name, _CLEARLY):
                return frozen, trial
        self.notes.append(
            f"The frozen {frozen.name} is weak {where}, and not clearly ahead. Only fine-tuning "
            "can gain from the time that is left."
        )
        return trained, trial

    def _note_any_upset(self, winner: Network, networks: list[Network]) -> None:
        best = max(winner, *networks, key=self._first_score)
        probe = self.scores[self.likely_probes.get(winner.name, winner.name)]
        is_ahead = self._first_score(best) > probe.balanced_accuracy.value
        if best is not winner and is_ahead and (winner.is_frozen or not best.is_frozen):
            self.notes.append(
                f"{best.name} scored higher than {winner.name} on the held-out images, but loses "
                "more of its confidence on the target."
            )

    def _first_score(self, network: Network) -> float:
        return self.scores[network.name].balanced_accuracy.value

    def _plan(self, network: Network) -> Plan:
        return replace(self.trials.setup.plan, recipe=network.recipe)

    def _may_test(self, kind: str) -> bool:
        setup = self.trials.setup
        is_ruled_out = setup.stored.options.gentle and kind in (COLOUR, FOURIER)
        return not is_ruled_out and _KEYS_OF[kind] not in setup.plan.overrides

    def _train(
        self, name: str, description: str, plan: Plan, run: str, length: Length, start: str | None
    ) -> None:
        self.say(f"Trial: {description}.")
        self._record(name, description, self.trials.trained(name, plan, run, length, start))

    def _record(self, name: str, description: str, logits: Logits) -> None:
        self.logits[name] = logits
        scores = self._scores_of(name)
        balanced = scores.balanced_accuracy
        assert balanced
        self.scores[name] = TrialScore(name, description, balanced, recall=scores.recall)
        self.say(f"  {description}: {balanced.value:.0%} balanced accuracy.")

    def _scores_of(self, name: str) -> Scores:
        trials, predictions = self.trials, self.logits[name].held_out.argmax(1)
        labels, groups = trials.labels(trials.held_out), trials.groups(trials.held_out)
        return score_all(labels, predictions, trials.splits.classes, groups)

    def _hurts(self, trial: str, control: str, standard_errors: float = 1) -> bool:
        trials = self.trials
        one, other = (self.logits[name].held_out.argmax(1) for name in (trial, control))
        gain, error = paired_gain(
            one, other, trials.labels(trials.held_out), trials.groups(trials.held_out)
        )
        return gain < -standard_errors * error


def paired_gain(
    one: np.ndarray, other: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """The first predictions' balanced accuracy less the second's, and its standard error.

    A group is one piece of evidence, so the error is at least what it is by single images.
    """
    weights, differences = balanced_weights(labels), (one == labels) * 1.0 - (other == labels)
    gain = float(weights @ differences)
    residuals = weights * (differences - gain)
    by_group = np.bincount(np.unique(groups, return_inverse=True)[1], residuals)
    return gain, float(max(np.linalg.norm(residuals), np.linalg.norm(by_group)))
