"""The hashes of whole shards, which the index of MDS may have."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

from headrace._core.extras import needing_extra
from headrace._storage.compression import DamagedStream
from headrace._storage.file import File, Unpack
from headrace._storage.sequential import opened, pieces_of

# All that the writer offers. Those that need no package come first, with the fastest in front.
_OF_HASHLIB = (
    *("sha1", "sha256", "sha224", "md5", "blake2b", "blake2s", "sha512", "sha384"),
    *("sha3_224", "sha3_256", "sha3_384", "sha3_512"),
)
_OF_XXHASH = ("xxh3_64", "xxh3_128", "xxh128", "xxh64", "xxh32")


class ShardHash(NamedTuple):
    algorithm: str
    digest: str

    def hasher(self) -> Any:
        if self.algorithm in _OF_HASHLIB:
            return hashlib.new(self.algorithm, usedforsecurity=False)
        with needing_extra("mds", f"Checking the hash {self.algorithm}"):
            import xxhash
        return getattr(xxhash, self.algorithm)()

    def checked(self, pieces: Iterable[Any]) -> Iterator[Any]:
        """Passes the pieces on, and raises after the last if together they have another hash."""
        hasher = self.hasher()
        for piece in pieces:
            hasher.update(piece)
            yield piece
        if hasher.hexdigest() != self.digest:
            raise DamagedStream(f"the shard does not have the {self.algorithm} that index.json gives, so it is damaged")

    def check_file(self, file: File) -> None:
        with opened(file) as content:
            for _ in self.checked(pieces_of(content)):
                pass

    def unpack_checked(self, unpack: Unpack, content: BinaryIO, size: int) -> Iterator[Any]:
        return self.checked(unpack(content, size))


def chosen_hash(digests: Mapping[str, str]) -> ShardHash | None:
    """One is enough to find damage."""
    for algorithm in (*_OF_HASHLIB, *_OF_XXHASH):
        if algorithm in digests:
            return ShardHash(algorithm, digests[algorithm])
    return None
