"""Who runs the networks: this process, or the workers of a Dask cluster."""
