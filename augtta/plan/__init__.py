"""What to do to each sample, as plain arrays over a few primitives. Nothing here knows an op."""
