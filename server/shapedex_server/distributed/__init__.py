"""Execution of a query's expensive tasks on the workers of a Dask cluster."""
