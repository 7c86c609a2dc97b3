"""From render passes to images: environment maps, compositing, lens and sensor models."""
