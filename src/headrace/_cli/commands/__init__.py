"""What the subcommands of `headrace` do, apart from parsing their arguments."""
