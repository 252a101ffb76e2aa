"""A package outside reinforce that adds a process to it."""

import numpy as np

from elephant._kernel import ElephantKernel
from reinforce.engine.process import Field, Process, view


class ElephantWalk(Process):
    """A walk on the integers that recalls one of its past steps, each as likely as any other.

    It repeats that step with probability `memory`, and otherwise takes the opposite one. The first step
    is fair.
    """

    def __init__(self, memory):
        if not 0 <= memory <= 1:
            raise ValueError(f"memory must lie from 0 to 1, not {memory}")
        self.memory = float(memory)

    def arguments(self):
        return {"memory": self.memory}

    def fields(self, options):
        return {"position": Field(np.int64, recorded=True, bounds=(-(2**62), 2**62))}

    def begin(self, state, starts, options):
        if starts is not None:
            raise ValueError("the elephant always starts at 0")

    def kernel(self, options):
        return ElephantKernel(self.memory)

    @view
    def average(self, snapshot):
        """The mean step."""
        return (snapshot["position"] / np.maximum(snapshot.steps, 1))[:, None]
