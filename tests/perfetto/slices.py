"""Reads a trace with Perfetto's own messages, checks it, and prints its slices as JSON."""

import json
import sys
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def slices_of(trace: Trace) -> list[dict[str, object]]:
    names: dict[int, str] = {}
    latest: dict[int, int] = {}
    begun: dict[int, TrackEvent] = {}
    slices: list[dict[str, object]] = []
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in names and track.parent_uuid in [0, *names]
            names[track.uuid] = track.name
            continue
        event, uuid = packet.track_event, packet.track_event.track_uuid
        start, latest[uuid] = latest.get(uuid, 0), packet.timestamp
        assert start <= packet.timestamp, "time goes back"
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert uuid not in begun, "slices overlap"
            begun[uuid] = event
            continue
        assert event.type == TrackEvent.TYPE_SLICE_END
        begin = begun.pop(uuid)
        slices.append(
            {
                "track": names[uuid],
                "category": begin.categories[0],
                "name": begin.name,
                "start": start,
                "nanoseconds": packet.timestamp - start,
                "facts": {it.name: it.string_value for it in begin.debug_annotations},
            }
        )
    assert not begun, "a slice never ends"
    return slices


def main() -> None:
    trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "it has fields that Perfetto does not know"
    print(json.dumps(slices_of(trace)))


main()
