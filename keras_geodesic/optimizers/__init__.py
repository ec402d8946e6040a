"""Keras state and wiring around the steps in `keras_geodesic.geometry`."""
