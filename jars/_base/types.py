"""Types that several parts of jars share."""

from typing import Any, Protocol

PyTree = Any


class Env(Protocol):
    """One world, with Brax's interface. A state is a pytree with `obs`, `reward` and `done`.

    Optional attributes:
        horizon: the default length of an episode (else 1,000).
        reward_shift: the default reward shift (else 0).
        action_space: a `jars.spaces.Box` or `Discrete` (else a box from -1 to 1).
        observation_classes: for integer observations, how many values each takes; see `spaces.layout_of`.
        observation_limit: the size from which an observation counts as divergence (else 1e10 or more).
        outcomes: `state -> {name: number}`, figures of an episode's last state, whose means are reported.
        use_lanes: False keeps the environment away from the lane compiler.
        evaluator: replaces `jars.rollout.episodes.evaluator`, for worlds that live outside JAX.
    """

    @property
    def action_size(self) -> int:
        """How many numbers an action has."""

    def reset(self, key: Any, /) -> Any:
        """The first state of an episode."""

    def step(self, state: Any, action: Any, /) -> Any:
        """The state after one action."""
