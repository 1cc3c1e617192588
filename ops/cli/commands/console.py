"""`combk console`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import click

from ....streams.kafka.broker import Broker
from ..options import options
from ..shared_options import state_option

PORT = 8050


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs --accounts.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=PORT, show_default=True, help="0 takes a free one."
)
@click.option(
    "--accounts",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file of viewers and editors. If it is missing, it is made with one editor.",
)
@click.option(
    "--set-account", metavar="NAME", help="Add or change an account, asking for its password, and exit."
)
@click.option("--role", type=click.Choice(["viewer", "editor"]), help="Of that account.")
@click.option(
    "--console-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="combk-console",
    show_default=True,
    help="The folder for drafts, sessions and uploads.",
)
@click.option("--demo", is_flag=True, help="Run a simulated shop, which is gone when the console stops.")
@click.option("--open", "open_browser", is_flag=True, help="Open it in a browser.")
@state_option
@options(Broker, "broker")
def command(
    host: str,
    port: int,
    accounts: Path | None,
    set_account: str | None,
    role: Literal["viewer", "editor"] | None,
    console_dir: Path,
    demo: bool,
    open_browser: bool,
    state: Path,
    broker: Broker,
) -> None:
    """Serve the merchandiser's web console, on Kafka or, with --state, on the state of `combk run`."""
    from ...console.accounts import Accounts

    if set_account or role:
        if not (accounts and set_account and role):
            raise click.UsageError("give --accounts FILE, --set-account NAME and --role together")
        Accounts(accounts).set(
            set_account, role, click.prompt("Password", hide_input=True, confirmation_prompt=True)
        )
        click.echo(f"{set_account} can now sign in as {'an' if role == 'editor' else 'a'} {role}.")
        return

    from ...console.access import Access
    from ...console.app import build_app
    from ...console.server import serve
    from ..drivers import lasting_admin_of

    access = Access(host, accounts)
    with ExitStack() as stack:
        if demo:
            from tempfile import TemporaryDirectory

            from ...console.demo import running
            from ..progress import progress_bars

            _refuse_with_demo("state", "broker", "console_dir")
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="combk-demo-")))
            click.echo(
                "Building a simulated shop with two weeks of history. That takes under a minute.", err=True
            )
            with progress_bars() as progress:
                shop = stack.enter_context(running(folder / "shop", progress=progress))
            app = build_app(
                shop.admin, folder / "console", access, routes=shop.routes, banner="Simulated shop"
            )
        else:
            console_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            admin = stack.enter_context(lasting_admin_of(broker, state, scratch=console_dir))
            app = build_app(admin, console_dir, access)
        serve(app, host, port, open_browser=open_browser)


def _refuse_with_demo(*names: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--demo makes a shop of its own: leave out --{name.replace('_', '-')}")
