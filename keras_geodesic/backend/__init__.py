"""Workarounds for Keras, TensorFlow and XLA."""
