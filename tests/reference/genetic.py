"""The hive description's genetic algorithm in plain Python, on the plain game."""

import random

from tests.reference.hive import Hive

BOUNDS = [(0.1, 5.0), (0.1, 3.0), (0.1, 5.0)]


def turns_to_defeat(rules, weights, seed):
    game = Hive(rules, random.Random(seed), weights)
    while not game.outcome:
        game.play(game.search(count_pruned=False)[0])
    return game.turn if game.outcome == "defeat" else rules.max_turns


def next_generation(rng, population, costs):
    def parent():
        return population[min((rng.randrange(len(population)) for _ in range(3)), key=costs.__getitem__)]

    children = [population[index] for index in sorted(range(len(population)), key=costs.__getitem__)[:2]]
    while len(children) < len(population):
        cut = 1 + rng.randrange(2)
        genes = [gene + rng.gauss(0, 0.5) * (rng.random() < 0.15) for gene in parent()[:cut] + parent()[cut:]]
        children.append([min(max(gene, low), high) for gene, (low, high) in zip(genes, BOUNDS, strict=True)])
    return children


def evolve(rules, rng, size=20, generations=25, games=32):
    population = [[rng.uniform(*bounds) for bounds in BOUNDS] for _ in range(size)]
    for _ in range(generations):
        costs = [sum(turns_to_defeat(rules, weights, seed) for seed in range(games)) / games for weights in population]
        population = next_generation(rng, population, costs)
    return population[0]
