"""What the client and the runtime agree on about an input that isn't among a job's attachments."""

from typing import TypedDict

# For an input at PATH, the job's attachments hold only a JSON list of its files, at PATH + this.
LISTING_SUFFIX = ".cuda-farm-files.json"


class DeferredFile(TypedDict):
    path: str  # from the folder that holds the listing
    key: str  # in the queue's bucket
    size: int
    mtime_ns: int
