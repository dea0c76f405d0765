"""Models with scikit-learn's interface, XGBoost's and LightGBM's among them."""
