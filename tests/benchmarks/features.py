"""The room's benchmark again, with every feature on."""

from tests.benchmarks import room


def run(bench):
    room.run(bench, every_feature=True)
