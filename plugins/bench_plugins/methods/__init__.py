"""The built-in methods: those of Hyder and Asif (IEEE TSP 2020), their baselines, and `hybrid`.

Each family of related methods has a package, and families share code only through `common`. A method's stored
results are invalidated when a module that it imports changes, so editing one family does not rerun another.
"""
