"""Models that LightGBM and XGBoost trained, read through Treelite."""
