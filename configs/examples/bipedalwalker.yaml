# Box2D's walker, stepped in worker processes. Needs the box2d extra.
# It trains on the first quarter of the course. Score the whole with: jars eval RUN --horizon 1600
task: gym:BipedalWalker-v3
strategy: ars
horizon: 400
iterations: 340
decay_iterations: 600
num_directions: 12
num_top: 6
step_size: 0.03
final_step_size: 0.01
noise_std: 0.05
final_noise_std: 0.025
# Twins walk the same ground, so that their difference is the policy's.
starts: paired
# Unclipped, the cost of a fall teaches it to stand still.
scale_rewards: true
reward_clip: 0.2
eval_episodes: 8
