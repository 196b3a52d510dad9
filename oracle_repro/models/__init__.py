"""Pipeline families, the named models, and sampling. Nothing here knows of any method."""
