"""A transform job's CloudWatch logs, and what they say about a failed input."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sparsewire.client.sagemaker.calls import Refused, call, listed

GROUP = "/aws/sagemaker/TransformJobs"
TAIL_LINES = 20

_SERVICE_LINE = re.compile(r"\[sagemaker logs\]: (?:s3://)?(?P<rest>.*)")


class JobLog:
    """Each instance has a stream for the container, and a `data-log` for the service's lines."""

    def __init__(self, job: str, region: str) -> None:
        self._job = job
        self._region = region
        self._positions: dict[str, str] = {}

    def new_lines(self, streams: Iterable[str] | None = None) -> Iterator[str]:
        """The lines that earlier calls have not given, in order of time."""
        events = map(self._new_events, self._streams() if streams is None else streams)
        for _, message in heapq.merge(*events, key=lambda event: event[0]):
            yield from message.splitlines()

    def service_lines(self) -> list[str]:
        streams = self._streams()
        own = [stream for stream in streams if stream.endswith("data-log")]
        # That name is not documented, so without it every stream is searched.
        lines = map(_SERVICE_LINE.search, self.new_lines(own or streams))
        return [line["rest"] for line in lines if line]

    def container_tail(self) -> list[str]:
        """The last lines of one container: those that could not start all say the same."""
        streams = [stream for stream in self._streams() if not stream.endswith("data-log")]
        if not streams:
            return []
        page = self._page(streams[0], limit=TAIL_LINES, startFromHead=False)
        return [event["message"].rstrip() for event in page["events"]]

    def _streams(self) -> list[str]:
        request = {"logGroupName": GROUP, "logStreamNamePrefix": f"{self._job}/"}
        try:
            listing = listed("logs", "describe_log_streams", self._region, **request)
            return [stream["logStreamName"] for stream in listing]
        except Refused as error:
            if error.not_found:  # the account's first job has not logged yet
                return []
            raise

    def _new_events(self, stream: str) -> Iterator[tuple[int, str]]:
        while True:
            token = self._positions.get(stream)
            page = self._page(stream, startFromHead=True, **({"nextToken": token} if token else {}))
            yield from ((event["timestamp"], event["message"]) for event in page["events"])
            # A page may be empty before the end. Only a token that stays the same marks it.
            self._positions[stream] = page["nextForwardToken"]
            if page["nextForwardToken"] == token:
                return

    def _page(self, stream: str, **request: object) -> Any:
        place = {"logGroupName": GROUP, "logStreamName": stream}
        return call("logs", "get_log_events", self._region, **place, **request)


def said_about(uri: str, service_lines: Iterable[str]) -> str | None:
    """The container's last reply to a failed input, or else the service's own words on it.

    For each failed request the service logs the status, "Message:" and the reply, every line
    after the input's bucket and key.
    """
    start = f"{uri.removeprefix('s3://')}:"
    said = [line[len(start) :].strip() for line in service_lines if line.startswith(start)]
    replies = [line for line in said if line.startswith('{"error"')]
    if replies:
        return replies[-1]
    return "\n".join(dict.fromkeys(line for line in said if line not in ("", "Message:"))) or None
