"""Execute the notebooks again, and save their outputs in place.

python -m tests.notebooks.refresh [NOTEBOOK ...]
"""

import os
import sys
import tempfile
from pathlib import Path

import nbformat
from ipykernel.kernelspec import write_kernel_spec
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).resolve().parents[2] / "notebooks").glob("*.ipynb"))


def execute(path):
    """Run it in this Python, in an empty folder, with none of the caller's settings."""
    notebook = nbformat.read(path, as_version=4)
    unwanted = ("AGENTGUARD", "LANGSMITH_", "LANGCHAIN_", "MPLBACKEND")
    environment = {name: v for name, v in os.environ.items() if not name.startswith(unwanted)}
    with tempfile.TemporaryDirectory() as folder:
        write_kernel_spec(Path(folder, "python3"))
        kernels = KernelSpecManager(kernel_dirs=[folder])
        manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=kernels)
        client = NotebookClient(
            notebook, manager, timeout=150, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=folder, env=environment, cleanup_kc=True)
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(execute(path), path)
        print(f"Refreshed {path.name}")
