"""`oracle-repro bench`: the method written plainly, beside the package's own."""
