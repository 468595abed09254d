"""Timings of pgjax. Run each module with `python -m benchmarks.<name>`."""
