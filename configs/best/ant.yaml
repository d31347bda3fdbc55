task: ant
seed: 0
iterations: 2900
policy: mlp
policy_options: {hidden: [32]}
observation_clip: 3
strategy: openai_es
num_directions: 384
step_size: 0.006
final_step_size: 0.001
noise_std: 0.025
final_noise_std: 0.01
decay_iterations: 2000
reward_shift: 0.5
training_episode_seconds: 10
starts: paired
eval_every: 25
eval_episodes: 128
# The settings above were tuned in this robot's own units.
raw_units: true
