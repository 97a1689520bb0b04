"""A stand-in for `openseek serve` whose model is a script.

It shares no code with the adapter, so that one misreading of the protocol cannot pass on both sides.
"""
