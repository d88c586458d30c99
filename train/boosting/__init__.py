"""The rounds of training: gradients in, trees out, until it is time to stop."""
