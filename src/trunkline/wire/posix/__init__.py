"""All that is particular to POSIX: pipes, processes, sockets, locks and private folders."""
