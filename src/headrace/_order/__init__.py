"""Which record comes when. All of it is arithmetic on arrays of positions; no order is stored."""
