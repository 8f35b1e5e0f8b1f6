"""From a data set to augmented batches, on the host or on the device."""
