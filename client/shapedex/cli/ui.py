"""The `ui` command."""

import signal
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import click

from shapedex.cli.options import db_option, is_url
from shapedex.cli.terminal import print_stdout
from shapedex.database import connect
from shapedex_proto.common.errors import InvalidInput, NotFound


@click.command("ui")
@click.argument("target", metavar="[DIRECTORY|FILE|URL]", required=False)
@db_option
@click.option("--port", type=click.IntRange(0, 65535), help="The loopback port. [default: 8642, or any free one]")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--read-only", is_flag=True, help="Refuse every edit.")
@click.option("--originals", is_flag=True, help="Show pages from their original files, not from stored thumbnails.")
def run_ui(
    target: str | None, address: str, port: int | None, no_browser: bool, read_only: bool, originals: bool
) -> None:
    """Review, label and explore a store in a web browser.

    A DIRECTORY is added to the store, in a collection of its name. A FILE or URL is the store, as with --db.
    """
    import webbrowser

    from shapedex.ui.server import UiServer
    from shapedex.ui.session import Session

    directory = Path(target).resolve() if target and Path(target).is_dir() else None
    if target and not directory:
        if not (is_url(target) or Path(target).exists()):
            raise NotFound(f"{target} is not a directory, a store or a URL. To create a store, pass it as --db")
        address = target
    if read_only and directory:
        raise InvalidInput(f"--read-only cannot add the directory {target}")
    if read_only and not (is_url(address) or Path(address).expanduser().exists()):
        raise NotFound(f"there is no store at {address}")
    if is_url(address):
        upload_directory = Path(click.get_app_dir("shapedex"), "uploads")
    else:
        upload_directory = Path(f"{Path(address).expanduser().resolve()}.uploads")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the store is closed.
    with (
        suppress(KeyboardInterrupt),
        connect(address) as db,
        UiServer(Session(db, upload_directory, read_only, originals), port) as server,
    ):
        fragment = ""
        if target and directory:
            collection = db.create_collection(directory.name, exist_ok=True)
            server.session.start_add(collection, lambda each: [each.add(Path(target))])
            fragment = f"#add?{urlencode({'collection': collection.name})}"
        print_stdout(f"Serving {db.transport.address} at {server.url}{fragment}")
        print_stdout("Edits are stored as you make them. Press Ctrl-C to stop.")
        if not no_browser:  # A terminal browser would block this thread.
            threading.Thread(target=webbrowser.open, args=[server.launch_url + fragment], daemon=True).start()
        server.wait_until_stopped()
