"""From a frame's columns to a model's features, as float32 on the device that needs them."""
