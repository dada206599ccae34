"""The scikit-learn surface, and the model file."""
