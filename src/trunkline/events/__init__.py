"""The event union, the commands, and the records that they carry. No I/O."""
