"""Writing a network as ONNX. No JAX."""
