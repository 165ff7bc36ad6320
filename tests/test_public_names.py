import subprocess
import sys

# Importing a submodule sets the attribute of that name on its package.
PROGRAM = """
import importlib, inspect, pkgutil, agentguard
for module in pkgutil.iter_modules(agentguard.__path__):
    if module.name != "__main__":
        importlib.import_module(f"agentguard.{module.name}")
print([name for name in agentguard.__all__ if inspect.ismodule(getattr(agentguard, name))])
"""


def test_no_submodule_replaces_a_public_name():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).strip() == "[]"
