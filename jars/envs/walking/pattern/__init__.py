"""The option `controller: pattern`, for linear policies. Stored runs from before the network use it."""
