"""The paper's binary genetic algorithm, and random search on its grid."""

import itertools
from random import Random
from typing import Any

import numpy as np
from deap import tools
from numpy.typing import ArrayLike

from tuner.methods.context import Proposals, SearchContext
from tuner.methods.individuals import Individual, assign_fitness
from tuner.runtime.arrays import FloatArray


def decode_chromosomes(chromosomes: ArrayLike, bits: int) -> FloatArray:
    """Decode big-endian genes to points on a uniform grid of 2**bits levels in [0, 1]."""
    rows = np.asarray(chromosomes)
    levels = rows.reshape(len(rows), -1, bits) @ (2 ** np.arange(bits, dtype=np.int64)[::-1])
    return levels / (2**bits - 1)


def cross_over(
    first_parent: Individual, second_parent: Individual, random: Random
) -> list[Individual]:
    """Apply one-point crossover. DEAP's operator draws from the global generator."""
    cut = random.randint(1, len(first_parent) - 1) if len(first_parent) > 1 else 1
    return [
        Individual(first_parent[:cut] + second_parent[cut:]),
        Individual(second_parent[:cut] + first_parent[cut:]),
    ]


def mutate_bits(individual: Individual, probability: float, random: Random) -> Individual:
    """Flip each bit independently with `probability`."""
    return Individual(1 - bit if random.random() < probability else bit for bit in individual)


def breed_generation(
    population: list[Individual], mutation_rate: float, random: Random
) -> list[Individual]:
    """Apply truncation selection, rank-weighted pairing, crossover and elitist mutation (Haupt)."""
    survivors = tools.selBest(population, len(population) // 2)
    rank_weights = list(itertools.accumulate(range(len(survivors), 0, -1)))
    offspring = [Individual(parent) for parent in survivors]
    while len(offspring) < len(population):
        first_parent, second_parent = random.choices(survivors, cum_weights=rank_weights, k=2)
        offspring += cross_over(first_parent, second_parent, random)
    mutants = [mutate_bits(individual, mutation_rate, random) for individual in offspring[1:]]
    return [offspring[0], *mutants][: len(population)]


def run_genetic_algorithm(context: SearchContext) -> Proposals:
    """Propose the generations of the binary genetic algorithm."""
    ga = context.ga
    population = [Individual(row) for row in _draw_chromosomes(context).tolist()]
    for rng in context.streams:
        assign_fitness(population, (yield decode_chromosomes(population, ga.bits)))
        population = breed_generation(
            population, ga.mutation_rate, Random(int(rng.integers(2**32)))
        )


def run_random_search(context: SearchContext) -> Proposals:
    """Propose independent uniform samples from the genetic algorithm's grid."""
    while True:
        yield decode_chromosomes(_draw_chromosomes(context), context.ga.bits)


def _draw_chromosomes(context: SearchContext) -> Any:
    shape = context.ga.population, len(context.baseline) * context.ga.bits
    return next(context.streams).integers(2, size=shape)
