"""What training lowers, and the metrics that judge it."""
