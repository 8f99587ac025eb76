"""The checkpointed map that commands compute with."""

from experiments.commands.base import CommandContext, build_key_prefix
from experiments.storage.checkpoint import Checkpoint
from tests.support.helpers import load_small_config
from tuner.runtime.parallel.workers import Workers
from tuner.statistics.confidence_intervals import Interval


def test_checkpoint_entries_depend_on_the_inputs_and_not_on_the_progress_label():
    context, computed_items = CommandContext(Workers(1), Checkpoint()), []

    def compute_interval(item, workers):
        computed_items.append(item)
        return Interval(value=item, low=0, high=9)

    def map_items(label, seed):
        key_prefix = build_key_prefix("intervals", load_small_config(simulation__seed=seed))
        return context.map_with_checkpoint(label, key_prefix, compute_interval, [1, 2], Interval)

    assert map_items("First", seed=0) == map_items("Second", seed=0)
    assert computed_items == [1, 2]
    map_items("First", seed=1)
    assert computed_items == [1, 2, 1, 2]
