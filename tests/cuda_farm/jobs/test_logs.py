"""Reading a log stream, and telling a program's output from the runtime's."""

from datetime import UTC, datetime, timedelta

import boto3
from botocore.stub import Stubber
from hypothesis import given
from hypothesis import strategies as st

from cuda_farm.jobs.display import Display, printable
from cuda_farm.jobs.ending import Phases
from cuda_farm.jobs.remote.log_stream import PAGE_LINES, LogStream
from cuda_farm.jobs.session_log import SessionLog

RULE = "=" * 46
LOOKALIKES = [RULE, "Output:", "Phase: Setup", "--------- Session Cleanup", " ", "plain"]
LOOKALIKES += ["Command started as pid: 9", "Process pid 9 exited with code: 0"]


class Recorder(Display):
    def __init__(self):
        super().__init__()
        self.lines = []

    def log(self, source, lines):
        self.lines += lines


def action(title, output):
    start = [RULE, f"--------- {title}", RULE, "Phase: Running action", "Command started as pid: 7"]
    return [*start, "Output:", *output, "Process pid 7 exited with code: 0 (unsigned) / 0x0 (hex)"]


@given(st.lists(st.sampled_from(LOOKALIKES)))
def test_a_programs_lines_are_shown_even_when_they_look_like_the_runtimes(output):
    display = Recorder()
    log = SessionLog(display, source="s", verbose=False)
    log.show(action("Job Attachments Download for Job", ["Starting download..."]))
    log.show([*action("Running Task", output), "something new from the worker"])
    assert display.lines == [*output, "something new from the worker"]
    assert not log.is_complete


def test_the_log_of_the_agents_rust_runtime_is_read_to_its_end():
    log = SessionLog(display := Recorder(), source="s", verbose=False)
    log.show([*action("Running Task", ["hi"])[:-1], "Process exit code: 3"])
    log.show([RULE, "--------- Session Cleanup", RULE])
    assert (display.lines, log.is_complete) == (["hi"], True)


def test_the_tail_is_of_the_last_action_before_the_environments_exit():
    log = SessionLog(Recorder(), source="s", verbose=False)
    log.show(action("Entering Environment: A", ["entered"]))
    log.show(action("Job Attachments Upload for Task", ["AccessDenied"]))
    log.show(action("Exiting Environment: A", ["left"]))
    assert list(log.tail) == ["AccessDenied"]


def test_verbose_hides_nothing():
    display, lines = Recorder(), action("Running Task", ["openjd_progress: 5", "openjd_status: x"])
    SessionLog(display, source="s", verbose=True).show(lines)
    assert display.lines == lines


def test_a_redrawn_line_shows_its_last_state_without_escapes():
    assert printable("10%\r\x1b[32m100%\x1b[0m\tdone\r") == "100%\tdone"


def test_an_empty_page_is_not_the_end_and_an_expired_token_repeats_nothing():
    client = boto3.client("logs", "us-west-2", aws_access_key_id="x", aws_secret_access_key="x")
    names = {"logGroupName": "g", "logStreamName": "s", "startFromHead": True, "limit": PAGE_LINES}

    def page(sent, events, token):
        events = [{"timestamp": int(text[0]), "message": text} for text in events]
        stubber.add_response(
            "get_log_events", {"events": events, "nextForwardToken": token}, names | sent
        )

    with Stubber(client) as stubber:
        stubber.add_client_error("get_log_events", "ResourceNotFoundException")
        page({}, [], "a")
        page({"nextToken": "a"}, ["1a", "2a", "2b"], "b")
        stubber.add_client_error("get_log_events", "InvalidParameterException")
        page({"startTime": 2}, ["2a"], "c")
        page({"startTime": 2, "nextToken": "c"}, ["2b", "2c", "3a"], "d")
        page({"startTime": 2, "nextToken": "d"}, [], "d")
        stream = LogStream(client, group="g", name="s")
        assert stream.read_page() is None
        lines = [line for lines in iter(stream.read_page, None) for line in lines]
        stubber.assert_no_pending_responses()
    assert lines == ["1a", "2a", "2b", "2c", "3a"]


def test_silence_is_measured_by_the_servers_clock_from_the_last_line_to_arrive():
    client = boto3.client("logs", "us-west-2", aws_access_key_id="x", aws_secret_access_key="x")
    page = {
        "events": [{"timestamp": 1, "message": "late", "ingestionTime": 50_000}],
        "nextForwardToken": "a",
        "ResponseMetadata": {"HTTPHeaders": {"date": "Thu, 01 Jan 1970 00:01:00 GMT"}},
    }
    with Stubber(client) as stubber:
        stubber.add_response("get_log_events", page)
        stream = LogStream(client, group="g", name="s")
        stream.read_page()
    assert (stream.quiet_seconds(since=0), stream.quiet_seconds(since=55)) == (10, 5)


def test_phases_count_overlapping_time_once():
    def span(*seconds):
        return tuple(datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=s) for s in seconds)

    phases = Phases.of(
        span(0, 4000),
        environment=[span(90, 100), span(95, 120)],
        work=[span(100, 3000), span(120, 4000), span(130, 140)],
    )
    assert str(phases) == "waiting 1 min 30 s, environment 10 s, work 1 h 5 min"
