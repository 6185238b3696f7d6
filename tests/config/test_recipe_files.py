import time
from pathlib import Path

import pytest

from msda_dist.config.resolving import as_recipe, config_from_words
from msda_dist.errors import InputError

ALIASES = ",".join(f"&k{n + 1} [{','.join([f'*k{n}'] * 9)}]" for n in range(7))
LONG = "x" * 20_000


@pytest.mark.parametrize(
    "text",
    [
        f"? [&k0 [1],{ALIASES}]\n: 1",
        f"? {{a: [&k0 [1],{ALIASES}]}}\n: 1",
        f"a: &k0 {LONG}\nb: [{ALIASES.partition(',&k5')[0]}]",
        f"? {LONG}\n: {{{','.join(f'k{n}: 1' for n in range(1100))}}}",
        "a: " + "[" * 600 + "]" * 600,
    ],
    ids=["list as a key", "mapping as a key", "long value", "long key", "deep"],
)
def test_a_small_file_that_stands_for_a_huge_one_is_refused_quickly(text):
    Path("mine.yaml").write_text(text)
    started = time.process_time()
    with pytest.raises(InputError, match=r"is a list or a mapping|too many values|too deeply"):
        config_from_words(["mine.yaml"])
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("{}", ("{}",)), ("'{}'", ("{}",)), ("[{}]", ("{}",)), ("[{}, 'a {}']", ("{}", "a {}"))],
)
def test_a_bare_name_is_a_template_in_a_word_and_in_a_file(typed, expected):
    Path("mine.yaml").write_text(f"data.root: x\nmodel:\n  prompts: {typed}\n")
    config = config_from_words(["data.root=x", f"model.prompts={typed}"])
    Path("stored.yaml").write_text(as_recipe(config))
    assert config.model.prompts == expected
    assert config_from_words(["mine.yaml"]) == config_from_words(["stored.yaml"]) == config


@pytest.mark.parametrize("word", ["optim.lr={}", "no.such={}", "model.prompts=[a {}, the {}]"])
def test_braces_never_make_a_word_pass_unread(word):
    with pytest.raises(InputError, match=word.partition("=")[0]):
        config_from_words([word])
