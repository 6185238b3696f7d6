import shutil
import subprocess
from pathlib import Path

import pytest

from tests.jobs import ROOT


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_passes_the_workflow_and_would_not_pass_a_slip():
    text = (ROOT / ".github/workflows/ci.yml").read_text()
    for content, status in (text, 0), (text.replace("event_name", "event_nme"), 1):
        Path("ci.yml").write_text(content)
        checked = subprocess.run(["actionlint", "ci.yml"], capture_output=True, text=True)
        assert checked.returncode == status, checked.stdout
