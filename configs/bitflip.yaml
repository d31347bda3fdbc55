task: bitflip
strategy: hindsight
iterations: 200
policy: mlp
policy_options: {hidden: [128], activation: relu}
strategy_options: {critic_hidden: [128], discount: 0.9, target_rate: 0.02}
eval_every: 5
eval_episodes: 256
checkpoint_seconds: 20
