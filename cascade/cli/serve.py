"""`cascade serve`."""

import socket
from typing import Annotated

import typer

from cascade.cli.options import Config
from cascade.errors import CascadeError


def serve(
    config: Config = "chat",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Anything but loopback needs an API key.")] = "127.0.0.1",
    api_key: Annotated[str | None, typer.Option(envvar="CASCADE_API_KEY", help="Clients must send this.")] = None,
    max_queue: Annotated[int, typer.Option(min=0, max=200, help="Requests that may wait; more get 429.")] = 64,
) -> None:
    """Serve OpenAI's completions and chat interfaces."""
    try:
        import uvicorn

        from cascade.server.access import require_key_to_bind
        from cascade.server.app import create_app
    except ImportError as error:
        raise CascadeError(f"serving needs the serve extra: pip install '.[serve]' in a clone ({error})") from None
    from cascade.engine import Cascade

    require_key_to_bind(host, api_key)
    # Binding first reports a busy port before the models load. asyncio sets TCP_NODELAY only if the protocol is named.
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP) as listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
        except OSError as error:
            raise CascadeError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
        app = create_app(Cascade.from_config(config, progress=True), api_key, max_queue)
        listener.listen()
        typer.echo(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1", err=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10)).run([listener])
