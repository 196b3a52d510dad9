"""The eight tables as data, and the verdicts on their claims."""
