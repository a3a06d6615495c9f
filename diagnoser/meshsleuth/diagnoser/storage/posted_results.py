"""The newest results of campaigns or of `explore`. Each has a short listing beside it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, Self

from redis.asyncio import Redis


class Listing(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def started_at(self) -> datetime: ...
    def model_dump_json(self) -> str: ...
    @classmethod
    def model_validate_json(cls, json_data: str | bytes) -> Self: ...


@dataclass(frozen=True)
class PostedResults[L: Listing]:
    listing: type[L]
    listings_key: str
    results_key: str
    most: int

    async def newest_first(self, redis: Redis) -> list[L]:
        listings = map(self.listing.model_validate_json, await redis.hvals(self.listings_key))
        return sorted(listings, key=lambda listing: listing.started_at, reverse=True)

    async def put(self, redis: Redis, listing: L, result: bytes) -> None:
        # Listed first and unlisted last, so that a crash leaves no result that nothing removes.
        await redis.hset(self.listings_key, listing.id, listing.model_dump_json())
        await redis.hset(self.results_key, listing.id, result)
        if surplus := [old.id for old in (await self.newest_first(redis))[self.most :]]:
            await redis.hdel(self.results_key, *surplus)
            await redis.hdel(self.listings_key, *surplus)

    async def get(self, redis: Redis, result_id: str) -> str | bytes | None:
        return await redis.hget(self.results_key, result_id)
