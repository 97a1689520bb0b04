"""Each front and each engine behind one interface, so that one scenario runs on them all."""
