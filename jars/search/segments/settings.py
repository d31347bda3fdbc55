"""The settings of the search over segments."""

from collections.abc import Sequence

from jars._base.declared import COUNT, FRACTION, NOT_NEGATIVE, POSITIVE, WIDTHS, count, scheduled, setting
from jars.errors import JarsError
from jars.search.base import PlaySettings
from jars.strategies.base import Schedule


class PpoSettings(PlaySettings):
    """What `ppo_search` takes."""

    population_size: int = setting(256, count(2), "how many worlds run at once")
    segment_length: int = setting(16, COUNT, "how many actions each world takes in a generation")
    step_size: Schedule = setting(
        0.04,
        scheduled(NOT_NEGATIVE),
        "the KL divergence by which a generation changes the policy, or a schedule of it",
    )
    noise_std: float = setting(0.5, POSITIVE, "the deviation of the noise on continuous actions at the start")
    entropy_weight: float = setting(0.008, NOT_NEGATIVE, "how strongly the noise is kept from shrinking")
    short_share: float = setting(0.75, FRACTION, "the share of the worlds whose episodes are cut short")
    discount: float = setting(0.98, FRACTION, "the discount of future rewards for each action, below 1")
    far_discount: float = setting(0.997, FRACTION, "a second discount, whose advantages are added")
    gae_lambda: float = setting(0.95, FRACTION, "how far advantages rely on rewards, and not on the value")
    epochs: int = setting(2, COUNT, "how many times a generation's steps are learned from")
    minibatches: int = setting(4, COUNT, "gradient steps in an epoch")
    value_hidden: Sequence[int] = setting((128, 128), WIDTHS, "the widths of the value's layers")
    value_step_size: float = setting(1e-3, NOT_NEGATIVE, "the value's learning rate at the start")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("discount", "far_discount", "short_share"):
            if getattr(self, name) == 1:
                raise JarsError(f"{name} must be below 1", name)
        if self.minibatches > (steps := self.population_size * self.segment_length):
            raise JarsError(f"minibatches cannot exceed the {steps:,} actions of a generation", "minibatches")
