"""Charts, side-by-side frames and similarity matrices, for the HTML page and `bench.save_figures`."""
