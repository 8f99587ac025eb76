"""The extended and unscented Kalman filters, for a model given as plain functions."""
