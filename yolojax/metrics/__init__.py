"""From raw predictions to detections, mAP and accuracy. No JAX."""
