"""The search over segments: worlds carry on between updates, and a learned value stands for the rest."""
