task: fetch_reach
strategy: hindsight
iterations: 100
policy: mlp
policy_options: {hidden: [128, 128], activation: relu}
observation_clip: 5
eval_every: 25
eval_episodes: 128
