"""`cmsda_plus`, against loops written from its formulas."""

import numpy as np
import pytest
import torch

from msda_dist.models.memory import Neighbours
from msda_dist.randomness import keyed_uniform
from tests.formulas import cross_entropy, mean
from tests.jobs import ROOT, advance, learner_for, same_weights, tiny, train


def restyled(image, style, share):
    own, other = np.fft.fft2(image.numpy()), np.fft.fft2(style.numpy())
    amplitudes = (1 - share) * abs(own) + share * abs(other) * abs(own) / (abs(own) + 1e-3)
    return torch.from_numpy(np.fft.ifft2(amplitudes * np.exp(1j * np.angle(own))).real).clamp(0, 1)


def test_the_loss_is_the_formulas():
    words = "method.name=cmsda_plus", "data.source_batch=12", "data.target_batch=24"
    words += ("method.neighbours=5",)
    learner = learner_for(["demo", *words, "engine.device=cpu", "engine.precision=fp64"])
    advance(learner, range(20, 60))
    method, batch = learner.method, learner.batch(140, learner.loader.load(140))
    (images, keys), weak = batch.source.views["strong"], batch.target.views["weak"].images
    shares = keyed_uniform(keys, "fourier", 1)
    bridged = torch.stack([restyled(images[i], weak[2 * i], float(shares[i])) for i in range(12)])
    source, strong = (method.predict(x)[0] for x in (bridged, batch.target.views["strong"].images))

    logits, h = method.predict(weak)
    remembered = list(zip(method.neighbours.features, method.neighbours.predictions, strict=True))
    q = []
    for p, own, id_ in zip(logits.softmax(1), h, batch.target.ids, strict=True):
        others = [each for place, each in enumerate(remembered) if place != id_ % len(remembered)]
        nearest = sorted(others, key=lambda each, own=own: -(each[0] @ own).item())[:5]
        q.append(0.3 * p + 0.7 * mean(vote for _, vote in nearest))
    confidence = 0.95 * method.thresholds.confidence + 0.05 * mean(each.max() for each in q)
    classes = 0.95 * method.thresholds.shares + 0.05 * mean(q)
    thresholds = confidence * (0.7 + 0.3 * classes / classes.max())
    kept = [each.max() > thresholds[each.argmax()] for each in q]
    assert 0 < sum(kept) < len(kept)

    unsupervised = mean(
        counts * cross_entropy(row, each.argmax())
        for counts, row, each in zip(kept, strong, q, strict=True)
    )
    expected = {
        "classification": mean(map(cross_entropy, source, batch.source.labels)),
        "consistency": (140 / 400 - 0.2) / 0.3 * unsupervised,
    }
    torch.testing.assert_close(method.loss(batch).losses, expected)


def test_an_image_is_remembered_as_the_mean_of_its_rows_and_is_never_its_own_neighbour():
    memory, ids = Neighbours(range(7, 10), 2, 2), torch.tensor([7, 7, 8, 9])
    features = torch.tensor([[1.0, 0], [1, 0], [1, 0.5], [-3, 0]])
    predictions = torch.tensor([[1.0, 0], [0.5, 0.5], [0.1, 0.9], [0, 1]])
    assert not memory(ids, features, predictions, 1).any()
    votes = memory(ids, features, predictions, 1)
    torch.testing.assert_close(votes[:3], torch.tensor([[0.1, 0.9], [0.1, 0.9], [0.75, 0.25]]))


@pytest.fixture(scope="module")
def plain(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    train(tiny(shards, "method.name=cmsda_plus", "train.steps=20", f"run.dir={folder}"))
    return folder


@pytest.mark.parametrize(
    "idea",
    [
        "",
        "contrastive",
        "mixstyle",
        "target_statistics",
        "curriculum",
        "distribution_alignment",
        "teacher",
    ],
)
def test_the_studys_method_is_ours_until_an_idea_is_turned_on(shards, plain, idea):
    words = f"method.name={ROOT}/tune/ideas.py", "train.steps=20"
    train(tiny(shards, *words, *[f"method.{idea}=true"] * bool(idea)))
    assert same_weights("run", plain) == (not idea)
