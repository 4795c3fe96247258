"""What a crowd does to those inside, and to Redis."""

from tests.benchmarks.crowd.suite import run

__all__ = ["run"]
