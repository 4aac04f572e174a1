"""What the scikit-learn estimators of tables and text share."""
