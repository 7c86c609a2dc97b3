"""The dataset on disk, and the outside formats."""
