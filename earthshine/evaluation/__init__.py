"""Evaluation on a test set: metrics, the HTML report, and studies."""
