task: fetch_slide
strategy: hindsight
iterations: 600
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
  discount: 0.97
  target_rate: 0.05
eval_every: 25
eval_episodes: 128
# The settings above were tuned in this robot's own units.
raw_units: true
