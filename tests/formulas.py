"""The losses as slow loops over samples, written from the papers' formulas."""

import torch


def cross_entropy(logits, label):
    return -torch.log(logits[label].exp() / logits.exp().sum())


def mean(terms):
    terms = list(terms)
    return sum(terms) / len(terms)


def mixed_cross_entropy(logits, a, b, m):
    return mean(
        m[i] * cross_entropy(logits[i], a[i]) + (1 - m[i]) * cross_entropy(logits[i], b[i])
        for i in range(len(logits))
    )


def interpolated_contrastive(z, a, b, m, temperature, queue=()):
    """`queue` has pairs of an embedding and a label."""
    rows, columns = range(len(z)), range(len(z) + len(queue))
    dominant = [a[i] if m[i] >= 0.5 else b[i] for i in rows] + [label for _, label in queue]
    z = torch.stack([*z, *(row for row, _ in queue)])

    def scl(i, label):
        positives = [q for q in columns if q != i and dominant[q] == label]
        if not positives:
            return 0 * z.sum()
        below = sum(torch.exp(z[i] @ z[k] / temperature) for k in columns if k != i)
        return -mean(torch.log(torch.exp(z[i] @ z[q] / temperature) / below) for q in positives)

    return mean(m[i] * scl(i, a[i]) + (1 - m[i]) * scl(i, b[i]) for i in rows)


def consistency(strong, weak, threshold):
    probabilities = [row.detach().exp() / row.detach().exp().sum() for row in weak]
    return mean(
        float(p.max() > threshold) * cross_entropy(row, p.argmax())
        for row, p in zip(strong, probabilities, strict=True)
    )


def weights(scores):
    return [len(scores) * score.exp() / scores.exp().sum() for score in scores]


def domain_loss(source, target, w):
    on_source = mean(w[i] * torch.log(torch.sigmoid(source[i])) for i in range(len(source)))
    return -on_source - mean(torch.log(1 - torch.sigmoid(logit)) for logit in target)
