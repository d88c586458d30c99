"""Training on folds: the courses of each, and what they predict for the rows that they left out."""
