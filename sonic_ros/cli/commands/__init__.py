"""One module per subcommand. Each defines `add_arguments(parser)` and `run(args)`; its docstring is the help."""
