task: humanoid
strategy: ppo
seed: 0
iterations: 9000
policy: mlp
policy_options: {hidden: [64, 64], activation: swish}
observation_clip: 5
step_size: 0.04
final_step_size: 0.002
eval_every: 250
eval_episodes: 64
