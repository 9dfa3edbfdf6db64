"""From files, arrays and DataLoaders to augmented batches on a device."""
