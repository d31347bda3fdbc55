"""Small Gymnasium environments, which workers import by name."""

import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Bandit(gymnasium.Env):
    """One step. It shows a sample of its observation space, and refuses an action outside its own."""

    def __init__(self, observation_space, action_space, reward=lambda observation, action: 0.0):
        self.observation_space, self.action_space, self.reward = observation_space, action_space, reward

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.action = action
        return self.shown, self.reward(self.shown, action), True, False, {}


class Masked(gymnasium.Env):
    """Draws a mask in Gymnasium's own form, which it gives `where` it is told, and refuses illegal moves."""

    def __init__(self, action_space, where="observation"):
        self.action_space, self.where, self.observation_space = action_space, where, Box(-1, 1, (2,))
        if where == "observation":
            self.observation_space = Dict(x=self.observation_space, action_mask=self.mask_space(action_space))
        if where in ("method", "attribute"):
            self.action_masks = lambda: self.mask

    def mask_space(self, space):
        if isinstance(space, MultiBinary):
            return Box(0, 2, space.shape, np.int8)
        if isinstance(space, Discrete):
            return MultiBinary(int(space.n))
        return Tuple(self.mask_space(space[i]) for i in range(len(space.nvec)))

    def draw(self, space):
        """Each allows one action, and never the first."""
        if isinstance(space, MultiBinary):
            return np.int8(np.append(1, self.np_random.integers(2, size=space.n - 1)))
        if isinstance(space, MultiDiscrete):
            return tuple(self.draw(space[i]) for i in range(len(space.nvec)))
        return np.int8(np.arange(space.n) == self.np_random.integers(1, space.n))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask, x = self.draw(self.action_space), np.float32(self.np_random.uniform(-1, 1, 2))
        if self.where == "attribute":
            self.action_masks = self.mask
        seen = {"x": x, "action_mask": self.mask} if self.where == "observation" else x
        return seen, {"action_mask": self.mask} if self.where == "info" else {}

    def step(self, action):
        np.testing.assert_array_equal(action, self.action_space.sample(mask=self.mask))
        seen, info = self.reset()
        return seen, 1.0, False, False, info


class Lamp(Bandit):
    """Its picture is grey, and it takes no `render_mode`."""

    def __init__(self):
        super().__init__(Box(-1, 1, (1,)), Box(-1, 1, (1,)))

    def render(self):
        return np.full((8, 8, 4), 200, np.uint8) if self.render_mode == "rgb_array" else None


class Torch(Lamp):
    """It decides when it is made whether it will draw."""

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.picture = render_mode, np.full((8, 8), 200 / 255) if render_mode else None

    def render(self):
        return self.picture


class Dark(Lamp):
    render = gymnasium.Env.render


class Stuck(Lamp):
    """Once the file `stick` exists, a step never returns."""

    def step(self, action):
        while Path("stick").exists():
            time.sleep(0.1)
        return super().step(action)


class Paid(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, wage=1.0):
        self.wage = wage

    def reset(self, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), self.wage, self.steps == 12, False, {}


class Corridor(gymnasium.Env):
    """A goal task on a line, with a cliff at -3. It changes its observation and its `info` in place.

    The goal is worth `info["prize"]`, which is new at each step. Falling costs 5, whatever the goal.
    """

    def __init__(self, discrete=False, tells=True):
        self.action_space, self.tells = Discrete(3, start=-1) if discrete else Box(-1, 1, (1,)), tells
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict({key: Box(-np.inf, np.inf, (1,), np.float64) for key in keys})
        self.seen, self.info = {key: np.zeros(1) for key in keys}, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen["observation"][:] = self.seen["achieved_goal"][:] = 0
        self.seen["desired_goal"][:] = self.np_random.choice([-2, 2, 3])
        return self.seen, {}

    def step(self, action):
        self.seen["observation"] += 1
        self.seen["achieved_goal"] += action
        here, goal = self.seen["achieved_goal"], self.seen["desired_goal"]
        self.info["prize"], arrived, fell = (
            1 / self.seen["observation"][0],
            self.is_at(here, goal),
            here[0] <= -3,
        )
        self.info.update({"is_success": arrived} if self.tells else {})
        reward = Corridor.compute_reward(self, here, goal, self.info) - 5 * fell
        return self.seen, reward, bool(arrived or fell), self.seen["observation"][0] >= 8, self.info

    def is_at(self, achieved, desired):
        return abs(achieved - desired)[0] < 0.4

    def compute_reward(self, achieved, desired, info):
        return info["prize"] if self.is_at(achieved, desired) else -1.0


class EndingCorridor(Corridor):
    def compute_terminated(self, achieved, desired, info):
        return self.is_at(achieved, desired)
