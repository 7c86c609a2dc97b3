"""From datasets to training batches on the device."""
