"""Reading the trees of scikit-learn, XGBoost and LightGBM into one form."""
