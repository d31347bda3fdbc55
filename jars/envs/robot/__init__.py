"""A robot as a `Task`, and the physics engines that run it."""
