"""`bench run`: builds jobs (method calls), scores their outcomes, stores records and shows progress."""
