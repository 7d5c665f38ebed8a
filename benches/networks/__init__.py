"""Whole models and real models' layers, each written once for every library that is timed."""
