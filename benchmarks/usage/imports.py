"""What importing this package adds to importing Keras, on each back end."""

import os
import subprocess
import sys

from tabulate import tabulate

PROGRAM = """
import time
start = time.perf_counter()
import keras
middle = time.perf_counter()
import keras_geodesic
print(middle - start, time.perf_counter() - start)
"""

if __name__ == "__main__":
    rows = []
    for backend in ("tensorflow", "jax", "torch"):
        environment = os.environ | {"KERAS_BACKEND": backend}
        output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)
        alone, both = map(float, output.split())
        rows.append([backend, alone, both, both / alone])
    print(
        tabulate(rows, ["Back end", "Keras, s", "With ours, s", "Ratio"], "github", floatfmt=".2f")
    )
