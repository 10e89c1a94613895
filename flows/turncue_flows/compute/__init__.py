"""Work on Ray: the cluster, shards of data, and training workers."""
