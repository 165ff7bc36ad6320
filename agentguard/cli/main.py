"""The entry point. A subcommand's module is imported only when it runs, so `--help` is instant."""

from contextlib import suppress
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from agentguard.runtime.errors import SettingsError, UserError
from agentguard.runtime.extras import MissingExtra

COMMANDS = {
    "demo": "Watch scripted agents recover, loop and get stopped.",
    "runs": "List stored runs.",
    "show": "Show one run's call tree, costs and scrubbed text.",
    "top": "Watch the live runs, the fastest spender first.",
    "stop": "Stop a live run.",
    "pause": "Stop runs by label or service, and refuse new ones.",
    "resume": "End a pause.",
    "controls": "Show what is paused or set, and who did what.",
    "stats": "Latency and cost by tool, model, agent, label or day.",
    "compare": "Compare two versions' cost, success and latency.",
    "dashboard": "Serve the dashboard.",
    "prices": "Show a model's rates, or fetch a newer price list.",
    "budgets": "Show what each budget has spent, reopen one, or set its amount.",
    "replay": "Try limits on past runs before enforcing them.",
    "export": "Write Parquet files or a fine-tuning set.",
    "import": "Copy a local store into the shared one.",
    "scrub": "Scrub standard input to standard output.",
    "purge": "Erase expired text, or that of a run or a label.",
    "setup": "Install the name model and the token vocabularies.",
    "doctor": "Show each setting, what is installed and what was dropped.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"agentguard.cli.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UserError, MissingExtra) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentguard")
@click.pass_context
def main(context: click.Context) -> None:
    """Stop runaway agents, and see what each step cost.

    Settings come from AGENTGUARD_* variables and agentguard.toml; AGENTGUARD_HOME or
    AGENTGUARD_STORE chooses the store.
    """
    from agentguard.payloads import retention
    from agentguard.settings import load

    if context.invoked_subcommand != "purge":  # It says how much it erased.
        with suppress(SettingsError):  # For the command to report.
            retention.enforce(load().location)
