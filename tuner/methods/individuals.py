"""Individuals for DEAP's operators. Classes from its `creator` cannot be pickled."""


class Individual(list[float]):
    """A row of bits or coordinates."""

    fitness: float


def assign_fitness(population: list[Individual], costs: list[float]) -> None:
    """Set each fitness to the negated cost. A float is faster to build than DEAP's `Fitness`."""
    for individual, cost in zip(population, costs, strict=True):
        individual.fitness = -cost
