"""Dataset formats. Each implements a protocol of `protocols`, and has a line in a registry."""
