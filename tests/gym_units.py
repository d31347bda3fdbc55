"""A Gymnasium environment in any units, which workers import by name."""

import gymnasium
import numpy as np


class Dial(gymnasium.Env):
    def __init__(self, unit=1.0, bonus=0.0):
        self.unit, self.bonus = unit, bonus
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = gymnasium.spaces.Box(-1 / unit, 1 / unit, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal()
        return np.float32([self.x * self.unit]), {}

    def step(self, action):
        self.x += float(action[0]) * self.unit
        return np.float32([self.x * self.unit]), self.bonus - self.x**2, False, False, {}
