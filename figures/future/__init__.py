"""The adaptive schedule and the balanced objective, measured on the miniatures."""
