"""Batches of worlds for other people's learners. `worlds` is the core, and the rest are their interfaces."""
