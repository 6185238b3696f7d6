"""`make test-extras`: install the core and then each extra alone, and use them.

One environment changes from each to the next, so torch is installed once.
"""

import sys

from tests.installs import COMMANDS, CORE, install, workplace
from tests.jobs import ROOT

VENV = ROOT / "build/extras"


def main(only):
    failed = []
    with workplace(VENV) as failures_of:
        for name in dict.fromkeys([CORE, *(only or COMMANDS)]):
            print(f"With only {name}:", flush=True)
            install(VENV, [] if name == CORE else [name], "--constraint", ROOT / "constraints.txt")
            if name != "heic" and any(VENV.glob("lib/*/site-packages/pillow_heif")):
                failed.append(f"{name} installs pillow-heif, which is under the GPL")
            failed += [f"{command} ({name})" for command in failures_of(COMMANDS[name])]
    print(f"Failed: {', '.join(failed)}" if failed else "Each extra works alone.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
