task: fetch_pick_and_place
strategy: hindsight
# It stays near 50%, the goals on the table, until it learns to grip. So the score ends the run.
iterations: 1300
target_return: -11
policy: mlp
policy_options: {hidden: [128, 128], activation: relu}
observation_clip: 5
step_size: 0.002
strategy_options:
  learner: sac
  # Most early episodes never touch the object.
  moved_rate: 0.8
  updates: 80
  critic_hidden: [128, 128, 128]
  discount: 0.96
  target_rate: 0.05
eval_every: 25
eval_episodes: 128
# The settings above were tuned in this robot's own units.
raw_units: true
