"""How noeta-pg fares as things grow. Each benchmark gets a `Rig`, and returns its figures by label."""
