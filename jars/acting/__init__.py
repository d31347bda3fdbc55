"""The way from an observation to an action: normalization, the network and the action space."""
