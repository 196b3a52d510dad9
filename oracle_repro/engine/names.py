"""The words by which cells are known, in a result and in the store."""

LEVEL, GAIN, RATIO = "level", "gain", "ratio"  # the kinds of cell
NORM, SECONDS = "norm", "seconds"  # every experiment has these two columns, both of the noise
ANGLE = "angle"  # of the noise from the seed's own, in radians
OVERALL = "overall"  # the category that is the mean of the others
