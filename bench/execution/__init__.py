"""Runs methods in isolated processes, locally or on a Dask cluster, and measures their time and memory."""
