"""Within a recipe, methods differ in their own options alone."""

from itertools import combinations

import pytest

from msda_dist.config.comparing import differing_settings
from msda_dist.config.recipe_files import read_recipe
from msda_dist.config.resolving import resolve
from msda_dist.methods import registry
from tests.jobs import ROOT

RECIPES = sorted(path.stem for path in ROOT.glob("msda_dist/config/recipes/*.yaml"))
ALIKE = {
    "adversarial_weight": ["dann", "iwan", "cdan", "cmss"],
    "domain_weight": ["dann", "iwan", "cdan", "cmss"],
    "discriminator_width": ["dann", "iwan", "cdan", "cmss", "mdan", "darn", "mdmn", "dctn"],
    "threshold": ["cmsda", "fixmatch", "dael"],
}
"""Options that mean the same in several methods. What is tuned for one is given to all of them."""


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_method_has_the_same_budget_and_the_same_tuning(recipe):
    content = read_recipe(recipe)
    configs = {
        name: resolve(content, {"data.root": "x", "method.name": name}) for name in registry()
    }
    differing = differing_settings({name: [each.public()] for name, each in configs.items()})
    assert [key for key in differing if not key.startswith("method.")] == []
    assert len({config.train.epochs for config in configs.values()}) == 1
    for option, names in ALIKE.items():
        for one, other in combinations((configs[name].method for name in names), 2):
            assert getattr(one, option) == getattr(other, option), (option, one.name, other.name)
