# For all of Playground's tasks on the native physics. With its start, a run takes at most two minutes.
physics: jars
iterations: 4000
max_seconds: 95
training_episode_seconds: 5
eval_every: 25
policy: mlp
policy_options: {hidden: [32]}
num_directions: 64
optimizer: adam
step_size: 0.02
final_step_size: 0.008
decay_iterations: 1500
noise_std: 0.05
starts: paired
