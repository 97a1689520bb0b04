"""A stand-in for `openseek serve` whose model is a script.

It shares the front's command reader and log writer, but nothing that the engine adapter reads its output
with, so that one misreading of the protocol cannot pass on both sides.
"""
