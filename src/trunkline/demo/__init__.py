"""`trunkline demo`: an editor, a gateway, a simulated engine and a server that fails on cue."""
