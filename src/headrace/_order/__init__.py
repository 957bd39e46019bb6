"""Which record comes when. It is arithmetic on arrays of positions: no permutation is stored."""
