"""What a fit minimises, beyond least squares."""
