"""A grpcio service on raw bytes, for tests here and in containers. It runs as a script, too."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc


def say(request, context):
    """`FAIL NAME` ends with that status. Otherwise the answer lists the request's metadata."""
    if request.startswith(b"FAIL "):
        context.abort(grpc.StatusCode[request[5:].decode()], "as asked")
    if request == b"HANG":
        context.send_initial_metadata([])
        threading.Event().wait(3)
    if request == b"METADATA":
        return " ".join(key for key, _ in context.invocation_metadata()).encode()
    return request


def count(request, context):
    """`N SIZE [NAME]`: stream N messages of SIZE bytes, then end with the status NAME."""
    number, size, *status = request.split()
    for _ in range(int(number)):
        yield bytes(int(size))
    if status:
        context.abort(grpc.StatusCode[status[0].decode()], "as asked")


def serve(address):
    methods = {
        "Say": grpc.unary_unary_rpc_method_handler(say),
        "Count": grpc.unary_stream_rpc_method_handler(count),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    }
    server = grpc.server(ThreadPoolExecutor(16))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Greeter", methods)])
    server.add_insecure_port(address)
    server.start()
    return server


if __name__ == "__main__":
    serve(sys.argv[1]).wait_for_termination()
