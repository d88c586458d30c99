"""Running a pipeline on Dask. Only this package imports `distributed`."""
