"""Tools for working on noeta-pg. The Makefile runs them; none is shipped."""
