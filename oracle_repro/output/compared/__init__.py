"""A comparison's result: plain records, and the pages and plots that are made from them alone."""
