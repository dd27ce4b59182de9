"""`bench tune`: a hyperparameter search with the same number of trials for every method."""
