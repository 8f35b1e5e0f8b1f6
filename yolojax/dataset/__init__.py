"""Lists of images with their labels. No JAX."""
