"""`bench export-problems` and `bench import-results`, for methods that run outside bench."""
