"""Logs a run of jars to Weights & Biases. It needs `pip install wandb`.

Set WANDB_MODE=offline to try it with no account.
"""

import wandb

import jars

if __name__ == "__main__":
    config = {"task": "inverted_pendulum", "num_directions": 16}
    search = jars.policy_search(
        jars.make(config["task"]), jars.linear(), jars.ars(num_directions=config["num_directions"])
    )
    with wandb.init(project="jars", config=config) as run:
        result = jars.fit(search, 0, iterations=20, callback=lambda so_far: run.log(so_far.history[-1]))
        run.summary["score"] = result.score
        jars.save("policy.npz", result.policy)
        run.log_model("policy.npz", "policy")
