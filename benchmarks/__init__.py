"""Times the package as its users meet it. Run `python -m benchmarks` in a clone."""
