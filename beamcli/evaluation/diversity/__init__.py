"""The work of `diversity-stats`: figures of n-best lists, and a person's preference."""
