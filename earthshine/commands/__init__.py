"""Commands that span packages: demo, doctor, init and triangulate."""
