# A control that should fail: the preset's learner on the real goals alone, for 3 minutes.
task: bitflip
strategy: hindsight
strategy_options: {relabel: none}
iterations: 1000000
max_seconds: 180
eval_every: 50
