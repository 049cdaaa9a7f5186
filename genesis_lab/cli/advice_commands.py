"""The commands that recommend settings, and that check a server or a run."""

import typer

commands = typer.Typer()
