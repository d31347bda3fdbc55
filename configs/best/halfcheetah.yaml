task: halfcheetah
seed: 0
iterations: 10000
policy: mlp
policy_options: {hidden: [32]}
strategy: openai_es
num_directions: 192
step_size: 0.012
final_step_size: 0.003
noise_std: 0.05
final_noise_std: 0.02
decay_iterations: 4000
entrants: 8
turn_iterations: 120
training_episode_seconds: 10
starts: paired
eval_every: 50
eval_episodes: 128
# The settings above were tuned in this robot's own units.
raw_units: true
