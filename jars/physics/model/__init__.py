"""Reads a MuJoCo model into NumPy constants, and says which of its features an engine takes."""
