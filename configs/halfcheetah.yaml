task: halfcheetah
strategy: ars
iterations: 1500
num_directions: 32
num_top: 8
step_size: 0.025
final_step_size: 0.006
# Wide noise at first gets past the poor gaits that narrow noise settles on.
noise_std: 0.06
final_noise_std: 0.02
decay_iterations: 750
starts: paired
entrants: 8
turn_iterations: 60
