"""The worked example in the guide to adding a framework, followed in a copy of the package."""

import re
import shutil
import sys

from tests.support.user import ROOT


def test_the_guides_example_passes_its_own_test(user):
    guide = (ROOT / "docs/development/add-a-framework.md").read_text()
    library, hooks, registration, test = re.findall(r"^```\w+\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    folder = shutil.copytree(ROOT / "mldiag", user.folder / "mldiag") / "probe/hooks"
    (user.folder / "tinytrain.py").write_text(library)
    (folder / "tinytrain_trainer.py").write_text(hooks)
    table = folder / "__init__.py"
    table.write_text(table.read_text().replace("_HOOK_FILES = (\n", f"_HOOK_FILES = (\n{registration}"))
    user.wrapped = lambda command: [sys.executable, "-m", "mldiag", "run", "--", *command]  # the copy
    names = {}
    exec(test, names)
    names["test_the_trainer_gives_steps_logs_and_phases"](user)
