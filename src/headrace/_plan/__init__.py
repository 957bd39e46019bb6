"""A chain as a tree of nodes, the passes that lower it, and the plan that results."""
