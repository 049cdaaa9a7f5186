"""The commands that read a user's own files, and write them back."""

import typer

commands = typer.Typer()
