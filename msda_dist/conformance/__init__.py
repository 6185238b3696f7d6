"""What every method must do, as pytest tests with no code for any one method.

from msda_dist.conformance import suite

TestMine = suite("my_method.py")
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.checks")

from msda_dist.conformance.checks import suite  # noqa: E402

__all__ = ["suite"]
