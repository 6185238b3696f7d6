"""The comparison methods as loops over samples, with no gradient reversal and no masks.

Each takes a method and a batch, and returns for every phase its value and, for each child of the
method that does not just minimise that value, what it minimises.
"""

import math
from itertools import combinations, permutations

import torch
from scipy.optimize import brentq

from msda_dist.randomness import keyed_uniform
from tests.formulas import consistency, cross_entropy, domain_loss, mean

PSEUDO_LABELS = [(3, 0.5), None, (1, 0.0), (7, 0.75), (1, 0.25)]
"""What a survey found of a batch's five target rows: a label, and a rank by confidence."""


def encode(method, batch, view="weak"):
    x_s, x_t = (side.views[view].images for side in (batch.source, batch.target))
    if getattr(method.options, "passes", None) != "per_domain":
        return method.backbone(x_s), method.backbone(x_t)
    h_s = {}
    for rows in rows_by_source(batch).values():
        h_s |= zip(rows, method.backbone(x_s[rows]), strict=True)
    return torch.stack([h_s[i] for i in range(len(x_s))]), method.backbone(x_t)


def rows_by_source(batch):
    domains = batch.source.domains.tolist()
    return {k: [i for i, d in enumerate(domains) if d == k] for k in sorted(set(domains))}


def source_errors(batch, logits):
    """c_k, from `logits(k, i)`."""
    labels = batch.source.labels
    return {
        k: mean(cross_entropy(logits(k, i), labels[i]) for i in rows)
        for k, rows in rows_by_source(batch).items()
    }


def pooled_error(batch, logits):
    return mean(map(cross_entropy, logits, batch.source.labels))


def softmax(logits):
    return logits.exp() / logits.exp().sum()


def entropy(rows):
    return mean(-(softmax(row) * softmax(row).log()).sum() for row in rows)


def expert(method, k, features):
    heads = method.classifier.heads
    own = slice(10 * k, 10 * (k + 1))
    return features @ heads.weight[own].T + heads.bias[own]


def dis(first, second):
    return mean((softmax(a) - softmax(b)).abs().mean() for a, b in zip(first, second, strict=True))


def ramp(batch):
    return 2 / (1 + math.exp(-10 * batch.progress)) - 1


def strength(method, batch):
    return method.options.adversarial_weight * ramp(batch)


def iwan(method, batch):
    (h_s, h_t), (first, second) = encode(method, batch), method.discriminator
    raw = [1 - torch.sigmoid(logit.detach()) for logit in first(h_s)]
    plain = domain_loss(first(h_s), first(h_t), [1] * len(h_s))
    weighted = domain_loss(second(h_s), second(h_t), [w / mean(raw) for w in raw])
    own = pooled_error(batch, method.classifier(h_s))
    own = own + method.options.entropy_weight * entropy(method.classifier(h_t))
    return [(own + plain + weighted, {"backbone": own - strength(method, batch) * weighted})]


def mcd(method, batch):
    h_s, h_t = encode(method, batch)
    errors = sum(pooled_error(batch, expert(method, k, h_s)) for k in (0, 1))
    gap = dis(expert(method, 0, h_t), expert(method, 1, h_t))
    return [(errors, {}), (errors - gap, {}), *[(gap, {})] * 4]


def mme(method, batch):
    h_s, h_t = encode(method, batch)
    on_source, on_target = (
        [method.classifier.weight @ (h / h.norm()) / 0.05 for h in side] for side in (h_s, h_t)
    )
    errors, uncertainty = pooled_error(batch, on_source), 0.1 * entropy(on_target)
    return [(errors - uncertainty, {"backbone": errors + uncertainty})]


def wbn(method, batch):
    net = method.backbone.net

    def normalised(x, norm, w):
        outputs = 0
        for d in range(len(w[0])):
            total = sum(w[i][d] for i in range(len(x)))

            def average(values, d=d, total=total):
                flat = values.reshape(*values.shape[:2], -1)
                return sum(w[i][d] * flat[i].mean(1) for i in range(len(x))) / total

            shape = (-1, *[1] * (x.dim() - 2))
            centred = x - average(x).view(shape)
            scaled = centred / (average(centred**2).view(shape) + norm.eps).sqrt()
            outputs = outputs + torch.stack([w[i][d] * scaled[i] for i in range(len(x))])
        return outputs * norm.weight.view(shape) + norm.bias.view(shape)

    def forward(images, is_source):
        x, w, logits = (images - 0.5) / 0.5, [[1]] * len(images), None
        for convolution, norm, _, pool in net.convolutions:
            x = normalised(convolution(x), norm, w)
            if is_source and logits is None:
                logits = method.branch(x)
                w = [softmax(row) for row in logits]
            x = pool(x.relu())
        x = normalised(net.linear[0](x.flatten(1)), net.linear[1], w)
        return method.classifier(x.relu()), logits

    on_source, assignments = forward(batch.source.views["weak"].images, True)
    on_target, _ = forward(batch.target.views["weak"].images, False)
    return [
        (pooled_error(batch, on_source) + 0.1 * (entropy(on_target) + entropy(assignments)), {})
    ]


def remembered():
    return [(j, *found) for j, found in enumerate(PSEUDO_LABELS) if found]


def simpal(method, batch):
    z_s, z_t = map(method.neck, encode(method, batch))
    errors = mean(pooled_error(batch, expert(method, k, z_s)) for k in range(3))
    position = (float(batch.progress) - 0.5) * 6 % 1
    admitted = [(j, y) for j, y, rank in remembered() if rank < (1 + position) / 2]
    assert 0 < len(admitted) < len(remembered())
    own = sum(cross_entropy(expert(method, k, z_t[j]), y) for j, y in admitted for k in range(3))
    return [(errors, {}), (own / (3 * len(z_t)), {})]


def _adversaries(method, batch, combine):
    h_s, h_t = encode(method, batch)
    c = source_errors(batch, lambda k, i: method.classifier(h_s[i]))
    d = {
        k: domain_loss(method.discriminator[k](h_s[r]), method.discriminator[k](h_t), [1] * len(r))
        for k, r in rows_by_source(batch).items()
    }
    mu = method.options.domain_weight
    # Reversed: the same value, and the opposite gradient.
    against = [mu * (2 * each.detach() - each) for each in d.values()]
    c = list(c.values())
    value = combine(c, [mu * each for each in d.values()])
    return [(value, {"backbone": combine(c, against), "discriminator": value / mu})]


def mdan(method, batch):
    def combine(c, d):
        if method.options.form == "hard":
            return max(c) + min(d)
        gamma = method.options.sharpness
        return sum(torch.exp(gamma * (a + b)) for a, b in zip(c, d, strict=True)).log() / gamma

    return _adversaries(method, batch, combine)


def darn(method, batch):
    def combine(c, d):
        g = method.options.sharpness * (torch.stack(c) + torch.stack(d))
        fixed = g.detach()
        bounds = float(fixed.min()), float(fixed.max()) + 1.001
        nu = brentq(lambda nu: float((nu - fixed).clamp(min=0).norm()) - 1, *bounds, xtol=1e-14)
        a = (nu - fixed).clamp(min=0) / (nu - fixed).clamp(min=0).sum()
        for other in torch.rand(50, len(g), dtype=g.dtype).mul(5).softmax(1):
            assert fixed @ a + a.norm() <= fixed @ other + other.norm()
        return g @ a + a.norm()

    return _adversaries(method, batch, combine)


def mdmn(method, batch):
    (h_s, h_t), critic = encode(method, batch), method.discriminator
    sources = rows_by_source(batch)
    m = {k: mean(critic(h_s[rows])) for k, rows in sources.items()} | {3: mean(critic(h_t))}
    distances = {}
    for i in m:
        others = torch.stack([m[j][i] for j in m if j != i])
        distances[i] = m[i][i] - softmax(others.detach()) @ others
    of_sources = torch.stack([distances[k] for k in sources])
    matching = softmax(-of_sources.detach()) @ of_sources + distances[3]

    slopes, shares = [], keyed_uniform(batch.source.views["weak"].keys, "penalty", 1).double()
    for i, k in enumerate(batch.source.domains):
        point = (1 - shares[i]) * h_s[i] + shares[i] * h_t[i % len(h_t)]
        point = point.detach()[None].requires_grad_()
        slopes += torch.autograd.grad(critic(point)[0, k], point, create_graph=True)
    penalty = mean((slope.norm() - 1) ** 2 for slope in slopes)
    errors = mean(source_errors(batch, lambda k, i: method.classifier(h_s[i])).values())
    return [(errors + 0.01 * (10 * penalty - matching), {"backbone": errors + 0.01 * matching})]


def dctn(method, batch):
    h_s, h_t = encode(method, batch)
    errors = mean(source_errors(batch, lambda k, i: expert(method, k, h_s[i])).values())
    labelled = remembered()
    own = sum(
        cross_entropy(expert(method, k, h_t[j]), y) for j, y, _ in labelled for k in range(3)
    ) / (3 * len(h_t))

    def squares(k, for_source, for_target):
        judge, rows = method.discriminator[k], rows_by_source(batch)[k]
        on_source = mean((out - for_source) ** 2 for out in judge(h_s[rows]))
        return on_source + mean((out - for_target) ** 2 for out in judge(h_t))

    d = {k: squares(k, 1, 0) for k in rows_by_source(batch)}
    confusion = squares(max(d, key=d.get), 0.5, 0.5)
    return [(errors, {}), (errors + own, {}), (mean(d.values()), {}), (errors + confusion, {})]


def shot(method, batch):
    on_source, on_target = map(method.classifier, encode(method, batch))
    uniform = mean(cross_entropy(row, c) for row in on_source for c in range(10))
    shares = mean(softmax(row) for row in on_target)
    labels = [(found or (0,))[0] for found in PSEUDO_LABELS]
    own = entropy(on_target) + (shares * (shares + 1e-5).log()).sum()
    own = own + 0.3 * mean(map(cross_entropy, on_target, labels))
    return [(0.9 * pooled_error(batch, on_source) + 0.1 * uniform, {}), (own, {})]


def _moments(method, batch, h_s, h_t):
    weight = 0.5 if method.options.passes == "per_domain" else 0.05
    domains = [h_s[rows] for rows in rows_by_source(batch).values()] + [h_t]
    means = [each.mean(0) for each in domains]
    variances = [each.var(0) for each in domains if len(each) > 1]
    return weight * mean(
        mean((a - b).norm() for a, b in combinations(moments, 2)) for moments in (means, variances)
    )


def m3sda(method, batch):
    h_s, h_t = encode(method, batch)
    c = source_errors(batch, lambda k, i: expert(method, k, h_s[i]))
    return [(mean(c.values()) + _moments(method, batch, h_s, h_t), {})]


def m3sda_beta(method, batch):
    h_s, h_t = encode(method, batch)
    errors = sum(
        mean(source_errors(batch, lambda k, i, n=n: expert(method, 2 * k + n, h_s[i])).values())
        for n in (0, 1)
    )
    gap = mean(dis(expert(method, 2 * k, h_t), expert(method, 2 * k + 1, h_t)) for k in range(3))
    first = errors + _moments(method, batch, h_s, h_t)
    return [(first, {}), (errors - gap, {}), *[(gap, {})] * 4]


def dael(method, batch):
    (weak, target_weak), (strong, target_strong) = (
        encode(method, batch, view) for view in ("weak", "strong")
    )

    def p(k, h):
        return softmax(expert(method, k, h))

    errors = mean(source_errors(batch, lambda k, i: expert(method, k, weak[i])).values())
    gaps = mean(
        mean(
            (p(k, weak[i]).detach() - mean(p(j, strong[i]) for j in range(3) if j != k)).norm() ** 2
            for i in rows
        )
        for k, rows in rows_by_source(batch).items()
    )
    own = []
    for teacher, learner in zip(target_weak, target_strong, strict=True):
        surest = max((p(k, teacher) for k in range(3)), key=torch.max)
        if surest.max() >= method.options.threshold:
            own.append(-mean(p(k, learner) for k in range(3))[surest.argmax()].log())
    assert 0 < len(own) < len(target_weak)
    return [(errors + gaps + 0.5 * sum(own) / len(target_weak), {})]


def mfsan(method, batch):
    sides = [h.reshape(-1, *method.necks[0].shape) for h in encode(method, batch)]
    z_s, z_t = ([neck(side) for neck in method.necks] for side in sides)
    on_target = [head(z) for head, z in zip(method.classifier, z_t, strict=True)]
    on_target = z_t if method.options.discrepancy_on == "necks" else on_target
    c = source_errors(batch, lambda k, i: method.classifier[k](z_s[k][i]))
    terms = []
    for k, rows in rows_by_source(batch).items():
        xs, ys = list(z_s[k][rows]), list(z_t[k])
        scale = mean((a - b).square().sum() for a, b in permutations(xs + ys, 2)).detach()

        def kernel(first, second, scale=scale):
            return mean(
                sum(torch.exp(-(a - b).square().sum() / (scale * 2.0**n)) for n in range(-2, 3))
                for a in first
                for b in second
            )

        mmd = kernel(xs, xs) + kernel(ys, ys) - 2 * kernel(xs, ys)
        gap = mean(dis(on_target[k], on_target[j]) for j in range(3) if j != k)
        terms.append(c[k] + method.options.alignment_weight * ramp(batch) * (mmd + gap))
    return [(mean(terms), {})]


def ltc_msda(method, batch):
    graph, options = method.classifier, method.options
    h_s, h_t = ([h / h.square().mean().sqrt() for h in side] for side in encode(method, batch))
    old = {divmod(n, 10): p.clone() for n, p in enumerate(graph.prototypes) if graph.seen[n]}

    def alike(a, b):
        return torch.exp(-(a - b).square().mean() / (2 * options.sigma**2))

    def classify(prototypes, images, heard=True):
        nodes, count = torch.stack([*prototypes.values(), *images]), len(prototypes)
        edges = torch.eye(len(nodes), dtype=nodes.dtype)
        for i, j in permutations(range(len(nodes)), 2):
            if j < count or (i < count and heard):
                edges[i, j] = alike(nodes[i], nodes[j])
        edges = edges / edges.sum(1, keepdim=True)
        logits = graph.second(edges @ graph.first(edges @ nodes).relu())
        return logits[:count], logits[count:]

    members = {}
    for h, k, y in zip(h_s, batch.source.domains, batch.source.labels, strict=True):
        members.setdefault((int(k), int(y)), []).append(h)
    for h, logits in zip(h_t, classify(old, h_t, heard=False)[1], strict=True):
        if entropy([logits]) < options.entropy_limit:
            members.setdefault((3, int(logits.argmax())), []).append(h)
    means = {cell: mean(rows) for cell, rows in members.items()}
    new = old | {c: 0.7 * old[c] + 0.3 * m if c in old else m for c, m in means.items()}

    on_prototypes, on_images = classify(new, h_s + h_t)
    gaps = []
    for i, j in permutations(range(4), 2):
        shared = [a for a in range(10) if (i, a) in new and (j, a) in new]
        for a, b in [(a, b) for a in shared for b in shared]:
            blocks = [alike(new[x, a], new[y, b]) for x, y in ((i, i), (j, j), (i, j))]
            gaps += [(x - y) ** 2 for x, y in combinations(blocks, 2)]
    spreads = [(m - new[cell]).square().mean() for cell, m in means.items()]
    relations, spread = mean(gaps), mean(spreads)
    if options.scaling == "authors":  # Ordered pairs are summed, and unordered ones counted.
        relations, spread = (
            sum(gaps) / (len(gaps) / 2),
            sum(spreads) / sum(map(len, members.values())),
        )
    loss = (
        pooled_error(batch, on_images[: len(h_s)])
        + mean(cross_entropy(row, y) for row, (_, y) in zip(on_prototypes, new, strict=True))
        + entropy(on_images[len(h_s) :]) / 10
        + options.global_weight * relations
        + 0.01 * spread
    )
    return [(loss, {})]


def fixmatch(method, batch):
    (h_s, weak), strong = encode(method, batch), method.backbone(*batch.target.views["strong"])
    on_target = consistency(*map(method.classifier, (strong, weak)), method.options.threshold)
    assert on_target > 0
    return [(pooled_error(batch, method.classifier(h_s)) + on_target, {})]


def mcc(method, batch):
    h_s, h_t = encode(method, batch)
    logits = method.classifier(h_t) / 2.5
    w = [1 + torch.exp(-entropy([row])).detach() for row in logits]
    p, confusion = [softmax(row) for row in logits], 0
    for a in range(10):
        row = [sum(w[i] / mean(w) * p[i][a] * p[i][b] for i in range(len(p))) for b in range(10)]
        confusion = confusion + sum(row[b] / sum(row) for b in range(10) if b != a) / 10
    return [(pooled_error(batch, method.classifier(h_s)) + confusion, {})]


def cdan(method, batch):
    (h_s, h_t), domain = encode(method, batch), 0
    for side, is_source in (h_s, True), (h_t, False):
        logits = method.classifier(side).detach()
        w = [1 + method.options.entropy_weights * torch.exp(-entropy([row])) for row in logits]
        for h, row, weight in zip(side, logits, w, strict=True):
            d = method.discriminator(torch.outer(softmax(row), h).view(1, -1)).sigmoid()[0]
            domain = domain - weight / sum(w) * (d if is_source else 1 - d).log()
    errors = pooled_error(batch, method.classifier(h_s))
    return [(errors + domain, {"backbone": errors - strength(method, batch) * domain})]
