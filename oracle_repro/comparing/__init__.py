"""From what a researcher asks to compare to an experiment, with its budgets and its controls."""
