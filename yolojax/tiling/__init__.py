"""Large pictures, seen in tiles: choosing the tile, training on it, and merging the results."""
