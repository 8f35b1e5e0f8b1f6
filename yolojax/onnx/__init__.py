"""Writing a network as ONNX, and running such a file. No JAX."""
