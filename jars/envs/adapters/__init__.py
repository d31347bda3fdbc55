"""Other people's environments, with jars' interface."""
