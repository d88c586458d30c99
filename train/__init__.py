"""Parameters, objectives, the boosting loop and the model."""
