task: bitflip
strategy: hindsight
iterations: 200
policy: mlp
policy_options: {hidden: [128], activation: relu}
# Wider perturbations would drown the small differences between the actions' values.
noise_std: 0.005
strategy_options: {critic_hidden: [128], discount: 0.98, target_rate: 0.02, random_action_rate: 0.5}
eval_every: 5
eval_episodes: 256
checkpoint_seconds: 20
