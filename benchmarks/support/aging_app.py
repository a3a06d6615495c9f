"""A small service in several builds: `aging_app.py BUILD PORT`."""

import itertools
import os
import sys
import threading

from aiohttp import web

build, port = sys.argv[1], int(sys.argv[2])
kept = [os.urandom(10_000_000)] if build == "bigger" else []
numbers = itertools.count(1)


async def handle(request):
    number = next(numbers)
    if request.path == "/exit":
        os._exit(0)
    if build == "memory":
        kept.append(os.urandom(512 - sys.getsizeof(b"")))
    elif build == "cache" and number <= 2500:
        kept.append(os.urandom(2000))
    elif build == "descriptors" and number % 1000 == 500:
        os.open(os.devnull, os.O_RDONLY)
    elif build == "threads" and number % 1000 == 500:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return web.json_response({"size": len(await request.read()), "words": request.path.split("/")})


app = web.Application()
app.router.add_route("*", "/{tail:.*}", handle)
web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)
