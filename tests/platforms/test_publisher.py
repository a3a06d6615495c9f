import asyncio
import time

from meshsleuth.contracts.fleet.events import EVENTS_KEPT_S, MAX_ALIKE, Event, stored_events
from meshsleuth.contracts.logs.error_counts import log_sample
from meshsleuth.contracts.redis import keys, store
from meshsleuth.platforms.attacher.publisher import Publisher


def test_what_waited_for_redis_is_stored_without_repetitions(processes):
    now_s = time.time()

    def event(age_s, kind, text="", image=None):
        return Event(now_s - age_s, kind, "web", "web-1", text, image)

    async def run():
        publisher = Publisher(processes.redis_url)
        await publisher.record([event(EVENTS_KEPT_S + 1, "scaled"), event(900, "seen", image="a")])
        await publisher.count([log_sample("web", "web-1", 0)])
        processes.start_redis()
        await publisher.record(event(500 - turn, "exited", str(turn)) for turn in range(500))
        await publisher.record([event(0, "seen", image="a")])
        await publisher.count([])
        await publisher.close()
        async with store.connect(processes.redis_url) as redis:
            stream = keys.PARTITION_KEYS[keys.partition_of("web")].stream
            return await stored_events(redis), await redis.xlen(stream)

    events, batches = asyncio.run(run())

    assert [one.kind for one in events] == ["seen", *["exited"] * MAX_ALIKE]
    assert (events[1].text, events[-1].text, batches) == ("0", "499", 1)
