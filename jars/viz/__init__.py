"""Pictures of a run: the report, its player, and videos."""
