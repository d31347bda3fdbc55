"""Unrolls a program over arrays into a graph of scalar operations."""
