"""A loader as Keras takes it."""
