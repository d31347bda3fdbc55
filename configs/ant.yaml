task: ant
strategy: ars
iterations: 800
num_directions: 32
num_top: 16
step_size: 0.015
noise_std: 0.025
starts: paired
policy_options: {bias: true}
# With all of the survival bonus taken off, the control cost makes an early fall pay.
reward_shift: 0.5
# Rare contacts have tiny deviations, and would swamp the other inputs.
observation_clip: 3
entrants: 4
turn_iterations: 60
# The settings above were tuned in this robot's own units.
raw_units: true
