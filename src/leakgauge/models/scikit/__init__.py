"""Models that follow scikit-learn's interface, XGBoost's and LightGBM's among them."""
