"""A user's own code: how it is named, how its results are keyed, and how its errors are told."""
