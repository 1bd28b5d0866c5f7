"""One module per subcommand, each with a docstring, configure(parser) and main(args)."""
