"""`bench reconstruct`: reconstructs a video from real measurements, which have no ground truth."""
