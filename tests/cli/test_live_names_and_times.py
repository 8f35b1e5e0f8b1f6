"""What is shown of a stream's address, and how a fast source is written."""

from types import SimpleNamespace

import av
import numpy as np
import pytest

from yolojax.media.live import without_secrets
from yolojax.media.video_writer import video_writer


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:p@ss@camera/live", "rtsp://***@camera/live"),
        (
            "http://camera/v.cgi?channel=1&loginpas=12345",
            "http://camera/v.cgi?channel=1&loginpas=***",
        ),
        ("http://camera/s?auth=YWRt", "http://camera/s?auth=***"),
        ("rtsp://camera/user=a_password=b", "rtsp://camera/user=a_password=***"),
        ("clips/key=1.mp4", "clips/key=1.mp4"),
    ],
)
def test_an_address_is_shown_without_its_secrets(address, shown):
    assert without_secrets(address) == shown


def test_a_source_that_outruns_the_files_rate_keeps_its_length(tmp_path):
    with video_writer(tmp_path / "v.mp4", SimpleNamespace(name="", rate=25.0)) as write:
        for number in range(120):
            write(np.zeros((32, 32, 3), np.uint8), number / 60)
    with av.open(tmp_path / "v.mp4") as video:
        assert video.duration / av.time_base == pytest.approx(2, abs=0.3)
