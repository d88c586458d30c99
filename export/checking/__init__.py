"""Proving that another library scores an exported file as the model does."""
