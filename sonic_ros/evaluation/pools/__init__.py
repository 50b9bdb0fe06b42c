"""The executors of an evaluation's tasks: this process, local worker processes, or a Dask cluster."""
