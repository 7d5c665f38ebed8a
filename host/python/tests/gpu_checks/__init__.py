"""The checks that `on_gpu.py` runs, by subject."""
