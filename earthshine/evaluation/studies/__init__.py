"""Studies: variants that are rendered, trained and scored side by side."""
