"""Errors, limits, file and table I/O, output ownership, settings and system resources."""
