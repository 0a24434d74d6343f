"""Generate candidate paths, predict their measurements, score them and select one."""
