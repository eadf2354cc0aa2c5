"""How a drafter decides its tree's shape, and estimates each node's chance."""
