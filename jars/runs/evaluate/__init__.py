"""Scores of a saved policy, and of a model's agreement with MuJoCo C."""
