task: fetch_reach
strategy: hindsight
iterations: 50
policy: mlp
policy_options: {hidden: [64, 64], activation: relu}
observation_clip: 5
num_directions: 4
eval_every: 10
eval_episodes: 64
# The settings above were tuned in this robot's own units.
raw_units: true
