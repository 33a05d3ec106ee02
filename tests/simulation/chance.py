"""Random choices for one seed."""

from collections import defaultdict
from random import Random


class Chance(Random):
    """Each seed has favourites, so that some programs are full of races and some deploys all change a price."""

    def __init__(self, seed):
        super().__init__(seed)
        self._weights = defaultdict(lambda: self.choice([1, 1, 3, 20]))

    def favoured(self, options):
        return self.choices(options, [self._weights[option] for option in options])[0]
