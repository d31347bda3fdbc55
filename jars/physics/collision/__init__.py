"""Finds the contacts between geoms."""
