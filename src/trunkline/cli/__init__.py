"""The `trunkline` command."""

import gc

# Before any other import. By default, the collector goes over the heap hundreds of times at start-up, and
# again under load. `collecting` goes by the clock instead.
gc.set_threshold(200_000)
