"""The `Network` base class, and the layers and label encoders that several methods share."""
