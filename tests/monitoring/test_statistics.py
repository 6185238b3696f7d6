"""Familiarity, drift and class statistics, on features from known Gaussians."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.linalg import fractional_matrix_power
from sklearn.metrics import roc_auc_score

from msda_dist.errors import InputError
from msda_dist.features.covariance import LowRankCovariance, whitened
from msda_dist.features.options import ProbeOptions
from msda_dist.features.prototypes import Prototypes
from msda_dist.features.self_training import _pseudo_labels
from msda_dist.monitoring.class_statistics import ClassStatistics
from msda_dist.monitoring.clustered_samples import intraclass_correlation
from msda_dist.monitoring.drift import Batch, Reference
from msda_dist.monitoring.familiarity import FamiliarityScale
from msda_dist.monitoring.statistics import Statistics
from msda_dist.stages.linear_probe import choose_probe
from tests.sites import WIDTH, gaussian_site, head_of

NOISE = 9 * np.eye(WIDTH, dtype=np.float32)[-1:]


def unknown(count, seed=0):
    return (
        np.eye(WIDTH)[5] + 0.2 * np.random.default_rng(seed).normal(size=(count, WIDTH))
    ).astype("f4")


def test_whitening_is_the_inverse_root_of_the_shrunk_covariance():
    random = np.random.default_rng(0)
    residues = random.normal(size=(500, 6)) @ random.normal(size=(6, 6))
    spread, covariance = LowRankCovariance.fit(residues), residues.T @ residues / 500
    root = fractional_matrix_power(covariance + 0.5 * covariance.trace() / 6 * np.eye(6), -0.5)
    found = whitened(np.eye(6), spread.axes, spread.gains)
    np.testing.assert_allclose(found / found[0, 0], root / root[0, 0], atol=1e-4)
    np.testing.assert_allclose(np.cov(spread.draw(50_000, random).T), covariance, atol=0.15)


@pytest.mark.parametrize("present", [0, 300])
def test_a_threshold_keeps_its_share_of_fresh_known_images_and_finds_unknown_ones(present):
    site, _ = gaussian_site(count=1600)
    seen, fresh = np.vstack([site.features[:600], unknown(present)]), site.features[600:]
    scale = FamiliarityScale.fit(prototypes := Prototypes.fit(site.sources, seen), seen, NOISE)
    known, others = (scale.familiarity(prototypes, each) for each in (fresh, unknown(1000, 1)))
    assert roc_auc_score(np.arange(2000) < 1000, [*known, *others]) > 0.97
    assert (known >= 0.05).mean() > 0.93 and (others < 0.05).mean() > 0.5
    if not present:
        assert (known >= 0.2).mean() == pytest.approx(0.8, abs=0.05)


def test_where_classes_overlap_the_threshold_still_keeps_its_share():
    site, truth = gaussian_site((3, 1), noise=1.5, count=2000)
    seen = {"features": site.features[:1000], "looks": np.zeros((1000, 3))}
    seen |= {"predictions": truth[:1000], "groups": np.arange(1000)}
    seen["has_named_group"] = np.zeros(1000, bool)
    found = Statistics.fit(("a", "b"), site.sources, seen, {"": slice(None)}, NOISE)
    nearness = found.prototypes.max_cosine(site.features[1000:])
    assert (nearness < found.scale.knots[5]).mean() == pytest.approx(0.05, abs=0.025)


def test_many_classes_at_many_sites_are_drawn_in_few_rows_and_none_is_left_out():
    statistics = ClassStatistics.fit(gaussian_site()[0].sources)
    means, offsets = np.zeros((345, WIDTH), "f4"), np.zeros((600, WIDTH), "f4")
    drawn = statistics._replace(means=means, offsets=offsets, shares=np.ones(345) / 345).sample(
        ProbeOptions()
    )
    assert len(drawn.labels) < 100 * 345
    assert (len(set(drawn.labels)), len(set(drawn.domains))) == (345, 600)


def test_self_training_leaves_unfamiliar_images_out():
    site, _ = gaussian_site()
    site = replace(site, features=np.vstack([site.features, unknown(200)]))
    rows, _ = _pseudo_labels(site, head_of(site, "centred"), {})
    assert (rows >= 600).sum() < 60 and (rows < 600).sum() > 500


@pytest.mark.parametrize("kind", [{}, {"mix": (1, 1), "bias": 1.2, "noise": 0.5}])
def test_class_statistics_adapt_as_well_as_the_sources_do(kind):
    site, truth = gaussian_site(**kind)
    drawn = replace(site, sources=ClassStatistics.fit(site.sources).sample(ProbeOptions()))
    real, found = ((head_of(s).predict(s.features) == truth).mean() for s in (site, drawn))
    assert choose_probe(drawn).name == choose_probe(site).name and found > real - 0.01
    np.testing.assert_allclose(drawn.sources.class_means, site.sources.class_means, atol=0.01)


def batch(count, seed, mix=(1, 1, 1), moved=0.0, brighter=0.0, unfamiliar=0.0):
    """Classes differ in features and in look, so a changed mix must not pass for either."""
    random = np.random.default_rng(seed)
    classes = random.choice(3, count, p=np.divide(mix, sum(mix)))
    directions = np.eye(WIDTH)[classes] + random.normal(
        0, np.linspace(0.05, 0.4, WIDTH), (count, WIDTH)
    )
    looks = classes[:, None] + random.normal(size=(count, 3)) + [brighter, 0, 0]
    familiarity = random.random(count) * (random.random(count) >= unfamiliar)
    return Batch(directions + moved, looks, classes, familiarity, classes, np.arange(count))


def kinds(reference, new):
    return {change.kind for change in reference.changes(new) if change.is_drift}


def test_the_same_site_seldom_raises_an_alarm_and_its_chances_are_fair():
    pairs = [(Reference.fit(batch(300, -n % 9999), 3), batch(200, n)) for n in range(1, 301)]
    assert np.mean([bool(kinds(*pair)) for pair in pairs]) < 0.03
    chances = np.array([[each.p_value for each in old.changes(new)] for old, new in pairs])
    assert ((chances < 0.1).mean(0) < 0.16).all() and ((chances < 0.1).mean(0) > 0.03).all()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"mix": (6, 1, 1)}, "class_mix"),
        ({"moved": 0.1}, "features"),
        ({"brighter": 0.7}, "brightness"),
        ({"unfamiliar": 0.25}, "unknown_share"),
    ],
)
def test_each_change_is_told_from_the_others(change, expected):
    assert kinds(Reference.fit(batch(500, 0), 3), batch(200, 1, **change)) == {expected}


def slides(count, seed, named=True, **change):
    """Slides of 1 to 40 images, each with an offset, a brightness and a class mix of its own."""
    random = np.random.default_rng([seed, 1])
    parts = []
    for number in range(count):
        mix, moved = random.dirichlet([4] * 3), random.normal(0, 0.12, WIDTH)
        more = {"moved": moved + change.get("moved", 0)}
        more["brighter"] = random.normal(change.get("brighter", 0), 0.7)
        part = batch(random.integers(1, 41), [seed, number], mix, **more)
        parts.append(part._replace(groups=np.full(len(part.groups), number))[:-1])
    joined = Batch(*map(np.concatenate, zip(*parts, strict=True)), has_named_groups=True)
    return joined if named else Batch(*joined[:5], np.arange(len(joined.groups)))


@pytest.mark.parametrize(
    ("of_site", "of_batch", "lowest", "highest"),
    [(True, True, 0, 0.04), (True, False, 0, 0.04), (False, True, 0, 0.1), (False, False, 0.8, 1)],
)
def test_fresh_slides_raise_no_alarm_if_either_side_has_its_groups(
    of_site, of_batch, lowest, highest
):
    references = [Reference.fit(slides(30, 1000 + n, of_site), 3) for n in range(10)]
    alarms = [bool(kinds(references[n % 10], slides(10, n, of_batch))) for n in range(100)]
    assert lowest <= np.mean(alarms) <= highest


@pytest.mark.parametrize(
    ("change", "expected"), [({"moved": 0.15}, "features"), ({"brighter": 2}, "brightness")]
)
def test_slides_of_another_site_are_still_caught(change, expected):
    reference = Reference.fit(slides(30, 1000), 3)
    assert np.mean([expected in kinds(reference, slides(10, n, **change)) for n in range(20)]) > 0.8


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_the_intraclass_correlation_is_the_share_of_variance_that_a_group_has_in_common(share):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(400), random.integers(1, 12, 400))
    values = share**0.5 * random.normal(size=(400, 5))[groups]
    values += (1 - share) ** 0.5 * random.normal(size=values.shape)
    assert intraclass_correlation(values + 7, groups) == pytest.approx(share, abs=0.03)


def test_one_slide_against_a_site_without_groups_is_one_image():
    reference = Reference.fit(slides(30, 1000, named=False), 3)
    assert np.mean([bool(kinds(reference, slides(1, n))) for n in range(40)]) <= 0.05
    assert "brightness" in kinds(reference, slides(1, 0, brighter=8))


def test_copies_of_an_image_count_once():
    reference, fresh = Reference.fit(batch(500, 0), 3), [batch(20, n) for n in range(1, 41)]
    repeated = [Batch(*(column.repeat(30, 0) for column in each[:-1])) for each in fresh]
    assert np.mean([bool(kinds(reference, each)) for each in repeated]) <= 0.05
    as_if_distinct = (each._replace(groups=np.arange(600)) for each in repeated)
    assert all(kinds(reference, each) for each in as_if_distinct)


def test_a_trifle_is_no_drift_however_many_images_show_it():
    assert not kinds(Reference.fit(batch(20_000, 0), 3), batch(20_000, 1, moved=0.01, brighter=0.1))


@pytest.mark.parametrize(("about", "expected"), [("{", "damaged"), ('{"format_version": 9}', "9")])
def test_a_damaged_or_later_file_is_refused(about, expected):
    save_file({}, "file", {"about": about})
    with pytest.raises(InputError, match=expected):
        Statistics.read(Path("file"))
