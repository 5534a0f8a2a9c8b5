"""Each workload as its peers do it. A peer gives the same list of results as we do."""
