task: halfcheetah
strategy: ars
policy: mlp
policy_options: {hidden: [64, 64]}
iterations: 300
num_directions: 64
num_top: 32
noise_std: 0.02
entrants: 1
decay_iterations: 1000
