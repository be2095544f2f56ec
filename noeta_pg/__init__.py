"""A kernel, inside Postgres, for AI agents and workflows that mostly wait."""
