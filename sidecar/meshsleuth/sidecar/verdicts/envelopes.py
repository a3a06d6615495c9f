"""Read the protocols inside HTTP bodies: GraphQL, JSON-RPC, SOAP and gRPC-Web."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping

from meshsleuth.contracts.exception_reports import storable_reason
from meshsleuth.contracts.protocols.envelopes import graphql, grpc_web, json_rpc, soap
from meshsleuth.contracts.protocols.envelopes.base import Envelope, objects_in
from meshsleuth.sidecar.calls.messages import Message, Tail, content_of, decompress, header_of
from meshsleuth.sidecar.calls.open_call import OpenCall

_MAX_REQUEST_BYTES = 256 * 1024
_MAY_HOLD_ONE = re.compile(rb"json|xml|graphql", re.IGNORECASE)
_KEY = re.compile(rb'"(?:query|jsonrpc|persistedQuery)"')
_DOCUMENT = re.compile(rb"\s*(?:query|mutation|subscription|fragment|#|\{\s*\w)")


def may_be_in(body: bytes) -> bool:
    """A quick look, which spares most JSON requests the rest."""
    return bool(_KEY.search(body)) or not body.startswith((b'{"', b"["))


def keep_request(call: OpenCall, content_type: bytes) -> None:
    """Have the layer keep a POST's body, if that may show another protocol."""
    if not _MAY_HOLD_ONE.search(content_type):
        return
    if call.request is None:
        call.request = Message(True, _MAX_REQUEST_BYTES)
        call.request.wants_headers = False
    elif call.request.body is None:
        call.request.body = bytearray()
    call.request.may_name_call = True


def in_request(call: OpenCall) -> Envelope | None:
    if call.method == "GET":
        return graphql.in_query_string(call.target)
    if not (call.request and (body := call.request.body)):
        return None
    path = call.target.partition("?")[0]
    if body[:64].removeprefix(BOM_UTF8).lstrip().startswith(b"<"):
        return soap.in_xml(bytes(body[:4096]))
    if _DOCUMENT.match(body):
        return graphql.in_document(body.decode(errors="replace"), None, path)
    # A batch has the name of its first request.
    for request in objects_in(bytes(body))[:1] if _KEY.search(body) else ():
        return json_rpc.in_json(request) or graphql.in_json(request, path)
    return None


def keep_response(call: OpenCall) -> None:
    if call.response is None or call.response.body is None:
        call.response = Message(True)


def keep_trailers(call: OpenCall, fields: Mapping[bytes, bytes]) -> None:
    if grpc_web.is_grpc_web(fields.get(b"content-type", b"")):
        call.response = Tail(True, grpc_web.TAIL_BYTES)


def read_response(call: OpenCall, response: Message) -> None:
    """Note the error that the response reports, if any."""
    if isinstance(response, Tail):
        _read_grpc_web_status(call, response)
    elif (
        call.envelope and (body := content_of(response)) and (verdict := call.envelope.judge(body))
    ):
        call.error_code = verdict.error_code and storable_reason(verdict.error_code)
        call.error = verdict.failure and storable_reason(verdict.failure)


def _read_grpc_web_status(call: OpenCall, response: Tail) -> None:
    if (in_head := header_of(response, b"grpc-status")).isdecimal() and len(in_head) < 4:
        call.grpc_status = int(in_head)
        return
    encoding, kind = header_of(response, b"content-encoding"), header_of(response, b"content-type")
    tail = decompress(bytes(response.body or b""), encoding, 2**20) or b""
    if (status := grpc_web.status_in(tail, kind)) is not None:
        call.grpc_status = status
