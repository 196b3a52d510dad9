"""One module a figure. Its `measure` gets the data through a `Study`, and its `draw` plots them."""
