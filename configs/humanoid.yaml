task: humanoid
strategy: ars
# Generations slow down tenfold as episodes lengthen, so the score and the clock end the run.
iterations: none
target_return: 6000
max_seconds: 3600
# The ARS paper's settings. With smaller steps and populations it kept falling.
num_directions: 230
step_size: 0.02
noise_std: 0.0075
# The settings above were tuned in this robot's own units.
raw_units: true
