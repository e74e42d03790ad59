"""Historian exports, as they really come, read into one table on a regular grid."""
