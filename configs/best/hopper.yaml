task: hopper
seed: 1000
iterations: 700
policy: mlp
policy_options: {hidden: [16]}
strategy: openai_es
num_directions: 256
step_size: 0.02
final_step_size: 0.002
noise_std: 0.04
final_noise_std: 0.01
decay_iterations: 600
starts: paired
eval_every: 25
eval_episodes: 128
# The settings above were tuned in this robot's own units.
raw_units: true
