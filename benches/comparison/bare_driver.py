"""The CUDA driver with nothing on top, timed from C."""

import os
import subprocess
import tempfile
from pathlib import Path

from .ours import json_from


def seconds(size: int) -> dict[str, float]:
    """The times of `copy` over 2^size floats, of `launch` and of `graph_node`."""
    source = Path(__file__).parents[1] / "bare_driver.c"
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "bare_driver")
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-O2", source, "-o", program, "-ldl"], check=True)
        return dict(json_from([program, str(size)]))
