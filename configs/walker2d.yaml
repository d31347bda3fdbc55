task: walker2d
strategy: ars
iterations: 1600
num_directions: 32
num_top: 16
step_size: 0.03
final_step_size: 0.015
decay_iterations: 600
noise_std: 0.025
# Without a bias most seeds learn to lunge and fall.
policy_options: {bias: true}
# The gait is chosen early, and some gaits level off near 3,500.
entrants: 8
turn_iterations: 70
# The settings above were tuned in this robot's own units.
raw_units: true
