"""The check before a run: everything is tried once, so that nothing fails hours later."""
