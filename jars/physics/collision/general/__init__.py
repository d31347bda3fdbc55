"""The collider for any two convex shapes, meshes among them."""
