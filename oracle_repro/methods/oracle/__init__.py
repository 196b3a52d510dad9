"""Oracle Noise: its equations, its objective on a pipeline, its settings and its call."""
