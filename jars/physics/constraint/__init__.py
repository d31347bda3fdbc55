"""Limits, contacts, friction and equalities as rows, and the solvers that satisfy them."""
