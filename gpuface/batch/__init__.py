"""Many clips: finding them, resuming, local workers and Dask."""
