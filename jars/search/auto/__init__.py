"""The search that needs no tuning: a race of evolution and PPO, in which one may take over from another."""
