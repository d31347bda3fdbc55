"""The motion without constraints: where the bodies are, their inertia, and the forces on them."""
