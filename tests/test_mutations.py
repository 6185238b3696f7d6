"""Break each core formula and guard in a copy of the source, and see a test fail."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.jobs import ROOT, started

LOSSES, FORMULAS = "losses/test_losses.py", "methods/test_formulas.py"
PLUS = "methods/test_cmsda_plus.py"

# The file, what is broken into what, and the tests that must notice.
MUTATIONS = [
    ("losses/adversarial.py", "fixed - scale", "fixed + scale", LOSSES),
    ("losses/adversarial.py", "len(scores) * precise", "precise", LOSSES),
    ("losses/classification.py", "confidence > threshold", "confidence >= threshold", LOSSES),
    ("losses/classification.py", "* errors).mean()", "* errors).sum()", LOSSES),
    ("losses/classification.py", "(1 - shares) * partner", "shares * partner", LOSSES),
    ("losses/contrastive.py", "(rows != columns) & ", "", LOSSES),
    ("methods/cmss.py", "source.slots], reversal)", "source.slots], -1)", FORMULAS),
    ("methods/cmss.py", "reverse_gradient(h_t, strength)", "h_t", FORMULAS),
    (
        "methods/cmsda.py",
        'backbone(*target.views["weak"])',
        'backbone(*target.views["strong"])',
        FORMULAS,
    ),
    ("methods/cmsda_plus.py", "lerp(votes, q,", "lerp(q, votes,", PLUS),
    ("models/memory.py", "places, -torch.inf", "places, torch.inf", PLUS),
    ("models/memory.py", "1 - _DISCOUNT *", "1 + _DISCOUNT *", PLUS),
    (
        "collectives.py",
        "rows.contiguous()",
        "rows.detach().contiguous()",
        "methods/test_own_method.py -k two_ranks",
    ),
    ("engine/ddp.py", "parameter.grad = None", "pass", "engine/test_learner.py -k phase"),
    (
        "engine/ddp.py",
        "self._scaler.unscale_(self.optimiser)",
        "pass",
        "engine/test_learner.py -k fp16",
    ),
    ("data/store.py", ".hexdigest() != file.sha256", " is None", "data/test_store.py"),
    ("data/store.py", "is_inside & is_label", "is_inside", "test_fuzzing.py -k indexes"),
    ("data/manifest.py", '".." in PurePosixPath(path).parts', "False", "data/test_store.py"),
    (
        "data/loading/splits.py",
        "name not in targets and domain.labelled",
        "domain.labelled",
        "data/loading/test_splits.py",
    ),
    (
        "runs/checkpoints.py",
        '.hexdigest() != marker["sha256"]',
        " is None",
        "job/test_resume.py -k damaged",
    ),
    ("runs/folder.py", "if self.has_progress():", "if False:", "job/test_resume.py -k changed"),
    ("storage/files.py", "stored > supported", "False", "data/test_store.py"),
    (
        "studies/results.py",
        "rule or self.among_settings",
        'rule or "oracle"',
        "reports/test_tables.py -k asked",
    ),
    (
        "adapt/scores.py",
        "sizes / np.maximum(taken, 1)",
        "sizes * 0.0 + 1",
        "adapt/test_scores.py",
    ),
]

each_mutation = pytest.mark.parametrize(("file", "old", "new", "tests"), MUTATIONS)


@each_mutation
def test_a_mutation_has_one_place(file, old, new, tests):
    assert (ROOT / "msda_dist" / file).read_text().count(old) == 1


@pytest.mark.slow
@each_mutation
def test_a_mutation_fails_a_test(file, old, new, tests):
    for folder in ("msda_dist", "tests", "examples", "shards", "tune"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy(ROOT / "pyproject.toml", ".")
    (path := Path("msda_dist", file)).write_text(path.read_text().replace(old, new))
    command = [sys.executable, "-m", "pytest", "--exitfirst", *f"tests/{tests}".split()]
    with started(command, env={"PYTHONPATH": str(Path.cwd())}) as job:
        assert job.wait() == pytest.ExitCode.TESTS_FAILED and " 1 failed" in job.output, job.output
