"""`trunkline demo`: an editor, a gateway, a scripted engine and a server that fails on cue."""
