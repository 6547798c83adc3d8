"""So that tools/race can import bench.race."""
