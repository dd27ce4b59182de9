"""Planning: from flags and a suite to the grid of cells, and which of them must run."""
