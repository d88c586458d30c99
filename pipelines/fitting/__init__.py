"""What the scikit-learn estimators are made of: their parameters, inputs and results."""
