"""Model files to triangles and base colours, in the file's own axes and units."""
