"""Stands in for `openseek serve`, so that openseek's UIs and scripts can drive any engine."""
