"""Run nftables commands in this process, so that a table with `flags owner` dies with it."""

import ctypes


class NftablesError(Exception):
    pass


class Nftables:
    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libnftables.so.1")
        except OSError:
            raise NftablesError("libnftables is not installed") from None
        library.nft_ctx_new.restype = ctypes.c_void_p
        library.nft_ctx_get_error_buffer.restype = ctypes.c_char_p
        library.nft_ctx_get_output_buffer.restype = ctypes.c_char_p
        self._library = library
        self._context = ctypes.c_void_p(library.nft_ctx_new(0))
        library.nft_ctx_buffer_error(self._context)
        library.nft_ctx_buffer_output(self._context)

    def run(self, commands: str) -> str:
        """Apply all of the commands, or none. Return what they print."""
        if self._library.nft_run_cmd_from_buffer(self._context, commands.encode()):
            message = self._library.nft_ctx_get_error_buffer(self._context).decode()
            raise NftablesError(message.strip().partition("\n")[0].rpartition("Error: ")[2])
        return str(self._library.nft_ctx_get_output_buffer(self._context).decode(errors="replace"))

    def close(self) -> None:
        """This removes the tables that we own."""
        self._library.nft_ctx_free(self._context)
