"""Plans as standard operators, for export: the arithmetic on sizes, and the resampling, for images of any size."""
