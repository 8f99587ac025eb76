"""State-space models and their filter, smoother and forecast. It knows nothing of tuning."""
