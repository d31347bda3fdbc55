"""The settings of the search with hindsight."""

from collections.abc import Sequence

from jars._base.declared import COUNT, FRACTION, NOT_NEGATIVE, WIDTHS, one_of, scheduled, setting
from jars.errors import JarsError, check_count
from jars.goals.hindsight.replay import RULES
from jars.search.base import SearchSettings
from jars.strategies.base import Schedule


class HindsightSettings(SearchSettings):
    """What `hindsight_search` takes."""

    learner: str = setting(
        "auto",
        one_of("learner", ("auto", "dqn", "ddpg", "sac")),
        "dqn, ddpg or sac; auto is DQN for a discrete choice, and otherwise DDPG",
    )
    relabel: str | None = setting(
        "future",
        one_of("relabel rule", RULES),
        "which achieved goal stands in: the episode's final one, one from the step's future, any from its "
        "episode, or a random one from the buffer; None turns hindsight off",
        or_none=True,
    )
    relabel_rate: float = setting(0.8, FRACTION, "the fraction that is relabelled; the paper's k = 4 is 0.8")
    moved_rate: float = setting(
        0.0, FRACTION, "the fraction that is drawn only from episodes that moved the achieved goal"
    )
    num_directions: int = setting(16, COUNT, "half the population")
    noise_std: Schedule = setting(0.02, scheduled(NOT_NEGATIVE), "the deviation of the perturbations")
    random_action_rate: float = setting(0.2, FRACTION, "how often a member takes a uniformly random action")
    step_size: Schedule = setting(1e-3, scheduled(NOT_NEGATIVE), "Adam's learning rate")
    updates: int = setting(40, COUNT, "gradient steps in a generation")
    batch_size: int = setting(256, COUNT, "transitions in each")
    buffer_episodes: int = setting(4096, COUNT, "how many of the latest episodes are kept")
    discount: float = setting(0.95, FRACTION, "the discount of future rewards, below 1")
    target_rate: float = setting(0.01, FRACTION, "how far the target networks follow at each update")
    critic_hidden: Sequence[int] = setting((128, 128), WIDTHS, "the widths of the critic's layers")
    action_penalty: float = setting(0.1, NOT_NEGATIVE, "for DDPG, the weight of the actions' mean square")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("buffer_episodes", self.buffer_episodes, least=2 * self.num_directions)
        if self.discount == 1:
            raise JarsError("discount must be below 1", "discount")
