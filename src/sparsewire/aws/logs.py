"""A transform job's CloudWatch logs, and what they say about a failed input."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from sparsewire.aws.calls import Refused, call, list_items
from sparsewire.errors import JobError

GROUP = "/aws/sagemaker/TransformJobs"
TAIL_LINES = 20
SEARCHED_LINES = 100

_SERVICE_LINE = re.compile(r"\[sagemaker logs\]: (?:s3://)?(?P<input>.+?):(?P<text> .*|$)")
_SERVER_LINE = re.compile(r"Serving on \S+, workers|invocation status=200 rows=(?P<rows>\d+)")


class JobLog:
    """Each instance has a stream for the container, and a `data-log` for the service's lines."""

    def __init__(self, job: str, region: str) -> None:
        self._job = job
        self._region = region
        self._positions: dict[str, str] = {}

    def read_new_lines(self, streams: Iterable[str] = ()) -> Iterator[str]:
        """The lines that earlier calls have not given, in order of time."""
        events = (
            read_new_events(GROUP, stream, self._region, self._positions)
            for stream in streams or self._list_streams()
        )
        for _, message in heapq.merge(*events, key=lambda event: event[0]):
            yield from message.splitlines()

    def read_failures(self) -> dict[str, str]:
        """Why each failed input failed, by its URI."""
        streams = self._list_streams()
        own = [stream for stream in streams if stream.endswith("data-log")]
        self._positions.clear()
        # That name is not documented, so without it every stream is searched.
        return parse_failures(self.read_new_lines(own or streams))

    def read_container_tail(self) -> list[str]:
        """The last lines of the container that failed, or else of the one that spoke last."""
        streams = [stream for stream in self._list_streams() if not stream.endswith("data-log")]
        latest: list[tuple[int, str]] = []
        for stream in streams:
            events = _read_last_events(stream, self._region)
            errors = [at for at, (_, text) in enumerate(events) if text.startswith("Error: ")]
            if errors:  # ours; the stock image goes on to log pings
                return [text for _, text in events[: errors[-1] + TAIL_LINES // 2][-TAIL_LINES:]]
            if events and (not latest or events[-1][0] > latest[-1][0]):
                latest = events
        return [text for _, text in latest[-TAIL_LINES:]]

    def _list_streams(self) -> list[str]:
        request: dict[str, Any] = {"logGroupName": GROUP, "logStreamNamePrefix": f"{self._job}/"}
        try:
            listing = list_items("logs", "describe_log_streams", self._region, **request)
            return [stream["logStreamName"] for stream in listing]
        except Refused as error:
            if error.not_found:  # the account's first job has not logged yet
                return []
            raise


class RowCounter:
    """The rows that a running job has scored, by the lines that its servers log."""

    def __init__(self, log: JobLog) -> None:
        self._log: JobLog | None = log
        self._rows: int | None = None  # until a server is ready

    def count(self) -> int | None:
        try:
            for line in self._log.read_new_lines() if self._log else ():
                if found := _SERVER_LINE.search(line):
                    self._rows = (self._rows or 0) + int(found["rows"] or 0)
        except JobError:  # the user may not read the log
            self._log = None
        return self._rows


def read_new_events(
    group: str, stream: str, region: str, positions: dict[str, str]
) -> Iterator[tuple[int, str]]:
    """The time and text of each event after the stream's entry in `positions`, which moves on."""
    while True:
        token = positions.get(stream)
        after = {"nextToken": token} if token else {}
        page = _fetch_page(group, stream, region, startFromHead=True, **after)
        yield from ((event["timestamp"], event["message"]) for event in page["events"])
        # A page may be empty before the end. Only a token that stays the same marks it.
        positions[stream] = page["nextForwardToken"]
        if positions[stream] == token:
            return


def _read_last_events(stream: str, region: str) -> list[tuple[int, str]]:
    events: list[tuple[int, str]] = []
    before: dict[str, str] = {}
    while len(events) < SEARCHED_LINES:
        page = _fetch_page(
            GROUP, stream, region, limit=SEARCHED_LINES, startFromHead=False, **before
        )
        events[:0] = [(event["timestamp"], event["message"].rstrip()) for event in page["events"]]
        if page["nextBackwardToken"] == before.get("nextToken"):
            break
        before = {"nextToken": page["nextBackwardToken"]}
    return events


def _fetch_page(group: str, stream: str, region: str, **request: Any) -> Any:
    place: dict[str, Any] = {"logGroupName": group, "logStreamName": stream}
    return call("logs", "get_log_events", region, **place, **request)


def parse_failures(lines: Iterable[str]) -> dict[str, str]:
    """By failed input, the container's last reply, or else the service's own words.

    For each failed request the service logs the status, "Message:" and the reply, every line
    after the input's bucket and key.
    """
    said = defaultdict(list)
    for line in filter(None, map(_SERVICE_LINE.search, lines)):
        if line["text"].strip() not in ("", "Message:"):
            said[f"s3://{line['input']}"].append(line["text"].strip())
    return {uri: _choose_message(texts) for uri, texts in said.items()}


def _choose_message(texts: list[str]) -> str:
    replies = [text for text in texts if text.startswith('{"error"')]
    return replies[-1] if replies else "\n".join(dict.fromkeys(texts))
