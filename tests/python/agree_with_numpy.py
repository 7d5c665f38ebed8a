"""Runs ops on files that NumPy wrote, and compares the results with NumPy's in f64.

    python3 agree_with_numpy.py registry-host run --device cuda

The op, its files and `-o` are added to that command.
"""

import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

LARGE = 2**25 + 1


def gelu(x):
    # NumPy has no erfc. This is Simpson's rule on the normal density, from a table of exact values.
    grid = np.round(x * 64) / 64
    known, where = np.unique(grid, return_inverse=True)
    base = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in known])[where].reshape(
        x.shape
    )
    density = [np.exp(-at * at / 2) / math.sqrt(2 * math.pi) for at in (grid, (grid + x) / 2, x)]
    result = x * (base + (x - grid) / 6 * (density[0] + 4 * density[1] + density[2]))
    return result, np.abs(result) * (1 + x * x)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    result = weights / weights.sum(axis=-1, keepdims=True)
    return result, 4 * result


def total(x):
    return x.sum(), np.abs(x).sum()


def matmul(a, b):
    return a @ b, np.abs(a) @ np.abs(b)


# Each reference gives the result and the size that rounding errors are relative to.
FLAT = [[(0,)], [(1,)], [(7,)], [(33, 1001)], [(LARGE,)]]
CASES = [
    *(("gelu", gelu, shapes) for shapes in [[()], *FLAT]),
    *(("softmax", softmax, shapes) for shapes in FLAT),
    *(("sum", total, shapes) for shapes in [[()], *FLAT]),
    ("matmul", matmul, [(0, 3), (3, 5)]),
    ("matmul", matmul, [(3, 0), (0, 5)]),
    ("matmul", matmul, [(1, 1), (1, 1)]),
    ("matmul", matmul, [(129, 67), (67, 255)]),
    ("matmul", matmul, [(3, 17, 33), (33, 5)]),
    ("matmul", matmul, [(1, LARGE), (LARGE, 1)]),
    ("matmul", matmul, [(LARGE, 1), (1, 1)]),
]


def main(command):
    random = np.random.default_rng(1)
    with tempfile.TemporaryDirectory() as folder:
        for op, reference, shapes in CASES:
            # Off centre, so that a sum which drops or repeats elements can't hide.
            inputs = [np.asarray(random.normal(0.5, 1.5, shape), np.float32) for shape in shapes]
            paths = [Path(folder, f"{position}.npy") for position in range(len(inputs))]
            for path, array in zip(paths, inputs, strict=True):
                np.save(path, array)
            output = Path(folder, "y.npy")
            subprocess.run([*command, op, *paths, "-o", output], check=True)
            actual = np.load(output)
            expected, scale = reference(*(array.astype(np.float64) for array in inputs))
            assert (actual.dtype, actual.shape) == (np.float32, np.shape(expected)), (op, shapes)
            error = np.max(np.abs(actual - expected) / (scale + 1e-30), initial=0)
            assert error <= 2e-6, (op, shapes, error)
            print(f"ok {op} {shapes} relative error {error:.1e}")


if __name__ == "__main__":
    main(sys.argv[1:])
