task: push
strategy: hindsight
iterations: 700
policy: mlp
policy_options: {hidden: [64, 64], activation: relu}
observation_clip: 5
eval_every: 10
eval_episodes: 256
checkpoint_seconds: 20
