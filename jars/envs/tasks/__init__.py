"""The built-in tasks. Those with goals are in `jars.goals`."""
