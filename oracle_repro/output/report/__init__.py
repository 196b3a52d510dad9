"""One HTML page from a store."""
