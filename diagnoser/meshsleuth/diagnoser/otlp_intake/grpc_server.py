"""OTLP over gRPC, which is what many SDKs send unless they are told otherwise."""

import errno
from functools import partial
from typing import Any

import grpc

from meshsleuth.common.addresses import Address, cannot_listen
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.ingest.submission import BehindError
from meshsleuth.diagnoser.otlp_intake.converter import Intake, Signal

_SERVICES: dict[Signal, str] = {
    "traces": "trace.v1.TraceService",
    "metrics": "metrics.v1.MetricsService",
    "logs": "logs.v1.LogsService",
}


async def start_grpc_intake(intake: Intake, listen: Address, max_bytes: int) -> Any:
    async def export(signal: Signal, body: bytes, context: Any) -> Any:
        try:
            return (await intake.take(signal, body, False)).SerializeToString()
        except UserError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (BehindError, *store.STORE_ERRORS) as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    handlers = [
        grpc.method_handlers_generic_handler(
            f"opentelemetry.proto.collector.{service}",
            {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))},
        )
        for signal, service in _SERVICES.items()
    ]
    options = [("grpc.max_receive_message_length", max_bytes), ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(handlers=handlers, options=options, maximum_concurrent_rpcs=32)
    try:
        server.add_insecure_port(str(listen))
    except RuntimeError:
        raise cannot_listen(listen, OSError(errno.EADDRINUSE, "")) from None
    await server.start()
    return server
