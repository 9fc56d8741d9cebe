"""The subcommands, a module each. cli.py lists them.

A module has `configure(parser)`, which adds its options, and `main(args)`, which returns the exit
status. One that calls `options.add_command` finds the words after `--` in `args.command`.
"""
