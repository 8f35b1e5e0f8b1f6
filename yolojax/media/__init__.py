"""Reading and writing images and video. No JAX."""
