"""`--audit FILE`: its lines, and the file that holds them."""
